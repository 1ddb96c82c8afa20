// NVRTC's entry points. The images that they produce only name a program compiled for the host.
#include "compiler.h"
#include "core.h"

#include <algorithm>
#include <cstring>
#include <nvrtc.h>

namespace stand_in {
namespace {

constexpr int ARCHITECTURES[] = {75, 80, 86, 87, 89, 90};

struct Program : Object {
    static constexpr auto kind = "NVRTC program";
    static constexpr auto bad_handle = CUDA_ERROR_INVALID_HANDLE;

    std::string source, name, log, ptx, cubin;

    Program() { context = nullptr; }
};

template <class Body> nvrtcResult nvrtc_call(const char *name, unsigned traits, const Body &body) {
    switch (call(name, traits, body)) {
    case CUDA_SUCCESS: return NVRTC_SUCCESS;
    case CUDA_ERROR_OUT_OF_MEMORY: return NVRTC_ERROR_OUT_OF_MEMORY;
    case CUDA_ERROR_INVALID_VALUE: return NVRTC_ERROR_INVALID_INPUT;
    case CUDA_ERROR_INVALID_HANDLE: return NVRTC_ERROR_INVALID_PROGRAM;
    case CUDA_ERROR_NOT_SUPPORTED: return NVRTC_ERROR_INVALID_OPTION;
    case CUDA_ERROR_INVALID_SOURCE: return NVRTC_ERROR_COMPILATION;
    default: return NVRTC_ERROR_INTERNAL_ERROR;
    }
}

struct Target {
    int architecture = ARCHITECTURES[0];
    bool has_cubin = false;
};

bool apply_option(const std::string &option, Target &target) {
    for (std::string flag : {"--gpu-architecture=", "-arch="})
        for (int architecture : ARCHITECTURES)
            for (bool has_cubin : {false, true})
                if (option == flag + (has_cubin ? "sm_" : "compute_") + std::to_string(architecture)) {
                    target = {architecture, has_cubin};
                    return true;
                }
    return option == "--std=c++17" || option == "-std=c++17" || option == "--fmad=false";
}

void compile_program(Program &program, const std::vector<std::string> &options) {
    program.ptx = program.cubin = "";
    Target target;
    for (const std::string &option : options)
        if (!apply_option(option, target)) {
            program.log = "nvrtc: error: the stand-in does not accept the option " + option;
            fail(CUDA_ERROR_NOT_SUPPORTED);
        }
    Compilation compiled;
    {
        Unlocked unlocked;
        compiled.log = real_nvrtc_complaint(program.source, program.name, options);
        if (compiled.log.empty()) compiled = compile_for_host(program.source, program.name);
    }
    program.log = compiled.log;
    if (compiled.key.empty()) fail(CUDA_ERROR_INVALID_SOURCE);
    std::string identity = format("%03d %s\n", target.architecture, compiled.key.c_str());
    program.ptx = PTX_MARK + identity;
    if (target.has_cubin) program.cubin = CUBIN_MARK + identity;
}

const Program &compiled_program(nvrtcProgram handle) {
    const Program &program = *in_any_context<Program>(handle);
    require(!program.ptx.empty(), "the program has not been compiled", CUDA_ERROR_INVALID_HANDLE);
    return program;
}

void copy_text(char *to, const std::string &text) { memcpy(&output(to), text.c_str(), text.size() + 1); }

} // namespace

extern "C" {

nvrtcResult nvrtcVersion(int *major, int *minor) {
    return nvrtc_call(__func__, ANY_TIME, [&] {
        output(major) = driver_version() / 1000;
        output(minor) = driver_version() % 1000 / 10;
    });
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    call(__func__, UNCOUNTED, [] {});
    switch (result) {
#define RESULT(name)                                                                                         \
    case name: return #name;
        RESULT(NVRTC_SUCCESS)
        RESULT(NVRTC_ERROR_OUT_OF_MEMORY)
        RESULT(NVRTC_ERROR_INVALID_INPUT)
        RESULT(NVRTC_ERROR_INVALID_PROGRAM)
        RESULT(NVRTC_ERROR_INVALID_OPTION)
        RESULT(NVRTC_ERROR_COMPILATION)
        RESULT(NVRTC_ERROR_INTERNAL_ERROR)
#undef RESULT
    default: return "NVRTC_ERROR unknown";
    }
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
    return nvrtc_call(__func__, ANY_TIME, [&] { output(count) = std::size(ARCHITECTURES); });
}

nvrtcResult nvrtcGetSupportedArchs(int *list) {
    return nvrtc_call(__func__, ANY_TIME,
                      [&] { memcpy(&output(list), ARCHITECTURES, sizeof ARCHITECTURES); });
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *handle, const char *source, const char *name, int header_count,
                               const char *const *, const char *const *) {
    return nvrtc_call(__func__, ANY_TIME, [&] {
        require(source, "null source");
        require(header_count == 0, "headers are not modelled");
        auto program = std::make_shared<Program>();
        program->source = source;
        program->name = name && *name ? name : "default_program";
        create(handle, program);
    });
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *handle) {
    return nvrtc_call(__func__, RELEASES, [&] {
        in_any_context<Program>(output(handle));
        destroy(*handle);
        *handle = nullptr;
    });
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram handle, int count, const char *const *options) {
    return nvrtc_call(__func__, ANY_TIME, [&] {
        require(count == 0 || (count > 0 && options), "bad list of options");
        compile_program(*in_any_context<Program>(handle), {options, options + count});
    });
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram handle, size_t *size) {
    return nvrtc_call(__func__, ANY_TIME,
                      [&] { output(size) = in_any_context<Program>(handle)->log.size() + 1; });
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram handle, char *log) {
    return nvrtc_call(__func__, ANY_TIME, [&] { copy_text(log, in_any_context<Program>(handle)->log); });
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram handle, size_t *size) {
    return nvrtc_call(__func__, ANY_TIME, [&] { output(size) = compiled_program(handle).cubin.size(); });
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram handle, char *cubin) {
    return nvrtc_call(__func__, ANY_TIME, [&] {
        const std::string &image = compiled_program(handle).cubin;
        std::copy(image.begin(), image.end(), &output(cubin));
    });
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram handle, size_t *size) {
    return nvrtc_call(__func__, ANY_TIME, [&] { output(size) = compiled_program(handle).ptx.size() + 1; });
}

nvrtcResult nvrtcGetPTX(nvrtcProgram handle, char *ptx) {
    return nvrtc_call(__func__, ANY_TIME, [&] { copy_text(ptx, compiled_program(handle).ptx); });
}
}

} // namespace stand_in
