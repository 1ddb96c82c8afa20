// Modules, functions and kernel launches.
#include "cache.h"
#include "device.h"
#include "grid.h"
#include "stream.h"

#include <algorithm>
#include <cstring>

namespace stand_in {
namespace {

constexpr size_t MAX_PARAMETER_BYTES = 32764;
// Nothing is mapped below this, so a placeholder such as null is harmless until it is used.
constexpr uintptr_t LOWEST_ADDRESS = 4096;

struct Module : Object {
    static constexpr auto kind = "module";
    static constexpr auto bad_handle = CUDA_ERROR_INVALID_HANDLE;

    HostProgram *program;
    std::map<std::string, CUfunction> functions;
};

struct Function : Object {
    static constexpr auto kind = "function";
    static constexpr auto bad_handle = CUDA_ERROR_INVALID_HANDLE;

    HostProgram *program;
    const Kernel *kernel;
    std::vector<size_t> offsets;
    size_t parameter_bytes = 0;
    unsigned max_dynamic_shared = DEFAULT_SHARED_BYTES;
};

// A launch's copy of its arguments.
struct Arguments {
    struct alignas(64) Line {
        char bytes[64];
    };
    std::vector<Line> storage;
    std::vector<void *> pointers;
};

std::string host_equivalent(const std::string &ptx) {
    const std::string mark = "// host: ";
    std::string source;
    for (size_t at = 0; (at = ptx.find_first_not_of(" \t\r\n", at)) != std::string::npos;) {
        size_t end = std::min(ptx.find('\n', at), ptx.size());
        if (ptx.compare(at, mark.size(), mark) == 0)
            source += ptx.substr(at + mark.size(), end - at - mark.size()) + "\n";
        at = end;
    }
    return source;
}

HostProgram *load_image(const char *image) {
    bool cubin = strncmp(image, CUBIN_MARK, strlen(CUBIN_MARK)) == 0;
    std::string key;
    if (cubin || strncmp(image, PTX_MARK, strlen(PTX_MARK)) == 0) {
        // A cubin has no terminator, so read only as far as the key goes.
        const char *rest = image + strlen(cubin ? CUBIN_MARK : PTX_MARK);
        std::string identity(rest, strnlen(rest, 4 + DIGEST_LENGTH));
        if (identity.size() != 4 + DIGEST_LENGTH) fail(CUDA_ERROR_INVALID_IMAGE);
        int architecture = atoi(identity.c_str());
        if (architecture > capability()) fail(cubin ? CUDA_ERROR_NO_BINARY_FOR_GPU : CUDA_ERROR_INVALID_PTX);
        if (cubin && architecture / 10 != capability() / 10) fail(CUDA_ERROR_NO_BINARY_FOR_GPU);
        key = identity.substr(4);
        if (key.find_first_not_of("0123456789abcdef") != std::string::npos) fail(CUDA_ERROR_INVALID_IMAGE);
    } else {
        std::string source = host_equivalent(image);
        if (source.empty()) fail(CUDA_ERROR_INVALID_PTX);
        Compilation compiled = compile_for_host(source, "host lines");
        fputs(compiled.log.c_str(), stderr);
        if (compiled.key.empty()) fail(CUDA_ERROR_INVALID_PTX);
        key = compiled.key;
    }
    HostProgram *program = load_host_program(key);
    if (!program) fail(CUDA_ERROR_INVALID_IMAGE);
    return program;
}

std::shared_ptr<Function> make_function(HostProgram *program, const char *name) {
    const Kernel *kernel = program->exports->kernels;
    while (kernel->name && strcmp(kernel->name, name) != 0) ++kernel;
    if (!kernel->name) fail(CUDA_ERROR_NOT_FOUND);
    auto function = std::make_shared<Function>();
    function->program = program;
    function->kernel = kernel;
    size_t &end = function->parameter_bytes;
    for (unsigned i = 0; i < kernel->parameter_count; ++i) {
        const Parameter &parameter = kernel->parameters[i];
        function->offsets.push_back((end + parameter.alignment - 1) / parameter.alignment *
                                    parameter.alignment);
        end = function->offsets.back() + parameter.size;
    }
    return function;
}

bool within(Index size, const unsigned (&limits)[3]) {
    return size.x && size.y && size.z && size.x <= limits[0] && size.y <= limits[1] && size.z <= limits[2];
}

bool fits(const Function &function, const Launch &launch) {
    Index block = launch.block;
    return within(launch.grid, MAX_GRID) && within(block, MAX_BLOCK) &&
           block.x * block.y * block.z <= std::min(MAX_THREADS, function.kernel->max_threads) &&
           launch.dynamic_shared_bytes <= function.max_dynamic_shared &&
           function.parameter_bytes <= MAX_PARAMETER_BYTES;
}

// A word in a struct may only look like a pointer, so those are watched but not judged.
void inspect_argument(Work &work, unsigned position, const Parameter &parameter, const char *value) {
    if (parameter.alignment < sizeof(uintptr_t)) return;
    for (size_t offset = 0; offset < parameter.size; offset += sizeof(uintptr_t)) {
        uintptr_t address;
        memcpy(&address, value + offset, sizeof address);
        auto allocation = allocation_at(address);
        if (allocation && !std::count(work.watched.begin(), work.watched.end(), allocation))
            work.watched.push_back(allocation);
        if (!parameter.pointer || address < LOWEST_ADDRESS) continue;
        if (!allocation)
            work.defect = format("argument %u (%#zx) points %s", position, address,
                                 in_address_space(address) ? "into freed memory or out of bounds"
                                                           : "to neither device nor pinned memory");
        else if (allocation->memory == Memory::Device && allocation->context != current_context())
            work.defect = format("argument %u points into another context's memory", position);
        else
            work.needs.push_back(allocation);
    }
}

Work kernel_work(const std::shared_ptr<Function> &function, Launch launch, void **values) {
    const Kernel &kernel = *function->kernel;
    Work work;
    work.type = CU_GRAPH_NODE_TYPE_KERNEL;
    work.name = std::string("kernel ") + kernel.name;
    work.needs = {function};
    auto arguments = std::make_shared<Arguments>();
    arguments->storage.resize(function->parameter_bytes / sizeof(Arguments::Line) + 1);
    for (unsigned i = 0; i < kernel.parameter_count; ++i) {
        require(values && values[i], "an argument is missing");
        char *copy = reinterpret_cast<char *>(arguments->storage.data()) + function->offsets[i];
        memcpy(copy, values[i], kernel.parameters[i].size);
        arguments->pointers.push_back(copy);
        inspect_argument(work, i, kernel.parameters[i], copy);
    }
    work.run = [=](const Occasion &occasion) { run_grid(launch, arguments->pointers.data(), occasion); };
    return work;
}

} // namespace

extern "C" {

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
    return call(__func__, CONTEXT, [&] {
        require(image, "null image");
        auto module = std::make_shared<Module>();
        {
            Unlocked unlocked;
            module->program = load_image(static_cast<const char *>(image));
        }
        create(handle, module);
    });
}

CUresult cuModuleUnload(CUmodule handle) {
    return call(__func__, CONTEXT | RELEASES | UNSAFE, [&] {
        finish_queued_work(*current_context());
        for (const auto &[name, function] : in_context<Module>(handle)->functions)
            unregister_object(function);
        destroy(handle);
    });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
    return call(__func__, CONTEXT, [&] {
        auto module = in_context<Module>(handle);
        require(name, "null name");
        if (!module->functions.contains(name))
            module->functions.emplace(
                name, static_cast<CUfunction>(register_object(make_function(module->program, name))));
        output(function) = module->functions[name];
    });
}

CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t *offset, size_t *size) {
    return call(__func__, CONTEXT, [&] {
        auto function = in_context<Function>(handle);
        if (index >= function->offsets.size()) fail(CUDA_ERROR_INVALID_VALUE);
        output(offset) = function->offsets[index];
        if (size) *size = function->kernel->parameters[index].size;
    });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
    return call(__func__, CONTEXT, [&] {
        auto function = in_context<Function>(handle);
        require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                "the attribute is not modelled");
        if (unsigned(value) > MAX_SHARED_BYTES) fail(CUDA_ERROR_INVALID_VALUE);
        function->max_dynamic_shared = value;
    });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream_handle, void **arguments, void **extra) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(stream_handle);
        auto function = in_context<Function>(handle);
        require(!extra, "packed arguments are not modelled");
        Launch launch{function->program,
                      function->kernel,
                      {grid_x, grid_y, grid_z},
                      {block_x, block_y, block_z},
                      shared_bytes};
        if (!fits(*function, launch)) fail(CUDA_ERROR_INVALID_VALUE);
        stream->issue(kernel_work(function, launch, arguments));
    });
}
}

} // namespace stand_in
