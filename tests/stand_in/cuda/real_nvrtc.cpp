// A second opinion from NVIDIA's compiler, since g++ accepts much that it rejects.
#include "cache.h"
#include "compiler.h"
#include "core.h"

#include <cstdlib>
#include <dlfcn.h>
#include <glob.h>
#include <nvrtc.h>
#include <sys/stat.h>

namespace stand_in {
namespace {

void *open_real_nvrtc(const std::string &path) {
    // NVRTC asks for its builtins by bare name, which finds them only if they are loaded already.
    std::string pattern = path.substr(0, path.rfind('/') + 1) + "libnvrtc-builtins.so.*";
    glob_t builtins{};
    glob(pattern.c_str(), 0, nullptr, &builtins);
    for (size_t i = 0; i < builtins.gl_pathc; ++i) dlopen(builtins.gl_pathv[i], RTLD_NOW | RTLD_LOCAL);
    globfree(&builtins);
    return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
}

std::string complaint_of(const std::string &path, const std::string &source, const std::string &name,
                         const std::vector<std::string> &options) {
    struct stat status{};
    stat(path.c_str(), &status);
    std::string question = path + format("\n%ld\n", status.st_size);
    std::vector<const char *> words;
    for (const std::string &option : options) {
        question += option + "\n";
        words.push_back(option.c_str());
    }
    std::string receipt = cache_path(digest(question + source) + ".accepted");
    if (file_exists(receipt)) return "";

    void *library = open_real_nvrtc(path);
    if (!library) return std::string("STAND_IN_NVRTC: ") + dlerror();
    if (dlsym(library, "standInCalls") || !dlsym(library, "nvrtcCompileProgram"))
        return "STAND_IN_NVRTC: " + path + " is not a real NVRTC";
#define REAL(function) reinterpret_cast<decltype(&function)>(dlsym(library, #function))
    nvrtcProgram program;
    std::string log;
    nvrtcResult result =
        REAL(nvrtcCreateProgram)(&program, source.c_str(), name.c_str(), 0, nullptr, nullptr);
    if (result == NVRTC_SUCCESS) {
        result = REAL(nvrtcCompileProgram)(program, words.size(), words.data());
        size_t size = 0;
        REAL(nvrtcGetProgramLogSize)(program, &size);
        log.resize(size);
        REAL(nvrtcGetProgramLog)(program, log.data());
        REAL(nvrtcDestroyProgram)(&program);
    }
    if (result != NVRTC_SUCCESS) return path + ": " + REAL(nvrtcGetErrorString)(result) + "\n" + log.c_str();
#undef REAL
    ScratchFile().publish(receipt);
    return "";
}

} // namespace

std::string real_nvrtc_complaint(const std::string &source, const std::string &name,
                                 const std::vector<std::string> &options) {
    const char *listed = getenv("STAND_IN_NVRTC");
    std::string paths = std::string(listed ? listed : "") + ":", complaint;
    for (size_t at = 0; at < paths.size() && complaint.empty();) {
        size_t colon = paths.find(':', at);
        if (colon > at) complaint = complaint_of(paths.substr(at, colon - at), source, name, options);
        at = colon + 1;
    }
    return complaint;
}

} // namespace stand_in
