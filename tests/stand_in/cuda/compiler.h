// Compiles CUDA C++ for the host, and loads the result. Call these without the lock.
#pragma once

#include "kernel_abi.h"

#include <string>
#include <vector>

namespace stand_in {

struct Compilation {
    std::string key; // Empty after a failure.
    std::string log;
};

Compilation compile_for_host(const std::string &source, const std::string &name);

// Has each real NVRTC that STAND_IN_NVRTC names compile the source. Answers the first failure's log.
std::string real_nvrtc_complaint(const std::string &source, const std::string &name,
                                 const std::vector<std::string> &options);

// Stays loaded for the life of the process.
struct HostProgram {
    std::string path;
    const Exports *exports;
    // The static shared memory. The device's thread finds it at first use.
    void *shared = nullptr;
    size_t shared_bytes = 0;
};

// Null if nothing was compiled under this key.
HostProgram *load_host_program(const std::string &key);

// An image is one of these, a three-digit architecture, a space and a key.
constexpr char CUBIN_MARK[] = "stand-in cubin ", PTX_MARK[] = "// stand-in PTX ";

} // namespace stand_in
