#include "faults.h"
#include "memory.h"

#include <csetjmp>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <pthread.h>
#include <unistd.h>

namespace stand_in {
namespace {

pthread_t guarded_thread;
volatile bool guarding = false;
sigjmp_buf escape;
Fault last_fault;
struct sigaction earlier_actions[NSIG];

void on_signal(int number, siginfo_t *info, void *machine) {
    if (guarding && pthread_equal(pthread_self(), guarded_thread)) {
        // Kernels are compiled to execute an illegal instruction at a misaligned access.
        if (number == SIGILL) fault(MISALIGNED_ACCESS, "misaligned access");
        if (number == SIGFPE) fault(WORK_FAILED, "integer division by zero");
        fault(BAD_ACCESS, "access to %p, outside every live allocation", info->si_addr);
    }
    if (number == SIGSEGV && in_address_space(uintptr_t(info->si_addr)))
        for (const char *text : {NAME, ": the host touched device memory or unallocated pinned memory\n"})
            [[maybe_unused]]
            auto written = write(STDERR_FILENO, text, strlen(text));
    const struct sigaction &earlier = earlier_actions[number];
    if (earlier.sa_flags & SA_SIGINFO) return earlier.sa_sigaction(number, info, machine);
    sigaction(number, &earlier, nullptr);
    raise(number);
}

} // namespace

void catch_faults_on_this_thread() {
    guarded_thread = pthread_self();
    // A stack of its own lets the handler report a kernel's stack overflow.
    static char handler_stack[256 << 10];
    stack_t stack{handler_stack, 0, sizeof handler_stack};
    sigaltstack(&stack, nullptr);

    struct sigaction action{};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigaction(number, &action, &earlier_actions[number]);
}

void fault(Status code, const char *pattern, ...) {
    last_fault = {code, true, ""};
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(last_fault.text, sizeof last_fault.text, pattern, arguments);
    va_end(arguments);
    siglongjmp(escape, 1);
}

void trap() {
    last_fault = {WORK_FAILED, false, ""};
    siglongjmp(escape, 1);
}

const Fault *run_guarded(void (*body)(const void *), const void *argument) {
    DeviceAccess access;
    if (sigsetjmp(escape, 0)) {
        guarding = false;
        return &last_fault;
    }
    guarding = true;
    body(argument);
    guarding = false;
    return nullptr;
}

} // namespace stand_in
