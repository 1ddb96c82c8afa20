#include "compiler.h"
#include "cache.h"
#include "core.h"

#include <cctype>
#include <cerrno>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <map>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

asm(R"(
    .pushsection .rodata
embedded_prelude:
    .incbin "kernel_abi.h"
    .incbin "prelude.h"
    .byte 0
    .popsection
)");
extern "C" const char embedded_prelude[] __attribute__((visibility("hidden")));

namespace stand_in {
namespace {

// Change this with anything in this file that alters what a source compiles to.
constexpr char RECIPE_VERSION[] = "1";
constexpr char LANGUAGE_FLAGS[] = "-std=c++17 -w -nostdinc -D__CUDA_ARCH__=900 -D__CUDACC__ "
                                  "-D__CUDACC_RTC__ -fdiagnostics-color=never ";
constexpr char BUILD_FLAGS[] =
    "-O1 -pipe -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fno-exceptions -fno-rtti "
    "-fno-threadsafe-statics -fno-asynchronous-unwind-tables -fno-stack-protector -fno-gnu-unique "
    "-fsanitize=alignment -fsanitize-undefined-trap-on-error -fvisibility=hidden "
    "-fPIC -shared -nostdlib -Wl,-z,defs,-z,noseparate-code,-z,norelro -lm -lc -lgcc ";

auto &programs_lock = leak<std::mutex>();
auto &host_programs = leak<std::map<std::string, HostProgram>>();

bool run_compiler(const std::string &source, const std::string &flags, const ScratchFile &result,
                  std::string &log) {
    ScratchFile input, messages;
    input.write(source);
    std::vector<std::string> words = {"g++", "-o", result.path, "-x", "c++", input.path};
    for (size_t at = 0, space; (space = flags.find(' ', at)) != std::string::npos; at = space + 1)
        words.push_back(flags.substr(at, space - at));
    std::vector<char *> arguments;
    for (std::string &word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, messages.path.c_str(), O_WRONLY, 0);
    pid_t child;
    int error = posix_spawnp(&child, "g++", &actions, nullptr, arguments.data(), environ), status = -1;
    posix_spawn_file_actions_destroy(&actions);
    while (!error && waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    log = error ? format("the stand-in cannot run g++: %s", strerror(error)) : messages.read();
    return status == 0;
}

// Just enough of a lexer to read a declaration's first words.
struct Cursor {
    const std::string &text;
    size_t at;

    void skip_space() {
        while (isspace(static_cast<unsigned char>(text[at]))) ++at;
    }
    bool take(const char *expected) {
        skip_space();
        bool found = text.compare(at, strlen(expected), expected) == 0;
        if (found) at += strlen(expected);
        return found;
    }
    std::string word() {
        skip_space();
        size_t start = at;
        while (isalnum(static_cast<unsigned char>(text[at])) || text[at] == '_') ++at;
        return text.substr(start, at - start);
    }
    std::string parenthesised() {
        if (!take("(")) return "";
        size_t start = at;
        for (int depth = 1; depth && at < text.size(); ++at) depth += (text[at] == '(') - (text[at] == ')');
        return text.substr(start, at - 1 - start);
    }
};

// `text` has been preprocessed, so comments and disabled code cannot mislead.
std::string exports_for(const std::string &text) {
    std::string rows;
    for (size_t at = 0; (at = text.find("extern", at)) != std::string::npos; ++at) {
        Cursor cursor{text, at};
        if (!cursor.take("extern") || !cursor.take("\"C\"") || !cursor.take("__global__")) continue;
        std::string name, bounds;
        while ((name = cursor.word()) == "void" || name == "__launch_bounds__")
            if (name != "void") bounds = ", " + cursor.parenthesised();
        rows += "stand_in::Entry<&" + name + ">::describe(\"" + name + "\"" + bounds + "),\n";
    }
    return "\nstatic constexpr stand_in::Kernel stand_in_kernels[] = {\n" + rows + "{}};\n" +
           "extern \"C\" __attribute__((visibility(\"default\"))) "
           "const stand_in::Exports stand_in_program = {"
           "stand_in_kernels, &stand_in::geometry, &stand_in::services, stand_in::touch_shared_memory};\n";
}

std::string with_dynamic_shared_as_pointers(std::string text) {
    for (size_t at = 0; (at = text.find("extern", at)) != std::string::npos; ++at) {
        Cursor cursor{text, at};
        if (!cursor.take("extern") || !cursor.take("__shared__")) continue;
        size_t bracket = text.find_first_of("[;\n", cursor.at);
        if (bracket == std::string::npos || text.compare(bracket, 2, "[]") != 0) continue;
        text.replace(bracket, 2, " = stand_in::DynamicShared()");
        text.insert(text.find_last_of(" \t*", bracket - 1) + 1, "*const ");
        text.erase(at, cursor.at - at);
    }
    return text;
}

} // namespace

Compilation compile_for_host(const std::string &source, const std::string &name) {
    std::string flags = std::string(LANGUAGE_FLAGS) + BUILD_FLAGS, log;
    std::string key = digest(RECIPE_VERSION + flags + embedded_prelude + source);
    if (file_exists(cache_path(key + ".so"))) return {key, ""};

    std::string label = name;
    std::erase_if(label, [](char c) { return c == '"' || c == '\\' || c == '\n'; });
    std::string text = "#line 1 \"" + label + "\"\n" + with_dynamic_shared_as_pointers(source) + "\n";
    ScratchFile preprocessed, library;
    if (!run_compiler(text, std::string(LANGUAGE_FLAGS) + "-E -P ", preprocessed, log) ||
        !run_compiler(embedded_prelude + text + exports_for(preprocessed.read()), flags, library, log))
        return {"", log};
    library.publish(cache_path(key + ".so"));
    return {key, ""};
}

HostProgram *load_host_program(const std::string &key) {
    std::lock_guard guard(programs_lock);
    if (auto known = host_programs.find(key); known != host_programs.end()) return &known->second;
    std::string path = cache_path(key + ".so");
    void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void *exports = library ? dlsym(library, "stand_in_program") : nullptr;
    if (!exports) return nullptr;
    return &(host_programs[key] = {path, static_cast<const Exports *>(exports)});
}

} // namespace stand_in
