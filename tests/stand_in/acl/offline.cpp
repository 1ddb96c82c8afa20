// Loading, describing and executing offline (.om) models.
#include "descriptors.h"
#include "faults.h"
#include "om_format.h"
#include "stream.h"

#include <fstream>
#include <map>
#include <sstream>

namespace stand_in {
namespace {

struct OfflineModel : Object {
    Signature signature;
    uint64_t occupant = 0; // The seed of the execution that began last.
};

struct Description : Descriptor {
    static constexpr auto kind = "model description";
    static constexpr auto bad_handle = ACL_ERROR_INVALID_PARAM;

    Signature signature;
};

struct DataBuffer : Descriptor {
    static constexpr auto kind = "data buffer";
    static constexpr auto bad_handle = ACL_ERROR_INVALID_PARAM;

    void *data;
    size_t bytes;
};

struct Dataset : Descriptor {
    static constexpr auto kind = "dataset";
    static constexpr auto bad_handle = ACL_ERROR_INVALID_PARAM;

    std::vector<const aclDataBuffer *> buffers;
};

auto &offline_models = leak<std::map<uint32_t, std::shared_ptr<OfflineModel>>>();

void load_model(const std::string &text, uint32_t *id) {
    static uint32_t last_id = 0;
    auto model = std::make_shared<OfflineModel>();
    model->signature = parse_om(text);
    offline_models[output(id) = ++last_id] = model;
    ++live_objects;
}

std::shared_ptr<OfflineModel> offline_model(uint32_t id) {
    auto entry = offline_models.find(id);
    require(entry != offline_models.end() && entry->second->live(), "no such model",
            ACL_ERROR_INVALID_MODEL_ID);
    require(entry->second->context == current_context(), "the model belongs to another context",
            ACL_ERROR_RT_MODEL_CONTEXT);
    return entry->second;
}

using Ports = std::vector<Port> Signature::*;

size_t count_ports(const char *name, const aclmdlDesc *handle, Ports ports) {
    size_t count = 0;
    call(name, UNCOUNTED, [&] { count = (in_any_context<Description>(handle)->signature.*ports).size(); });
    return count;
}

const Port *find_port(const char *name, const aclmdlDesc *handle, Ports ports, size_t index) {
    const Port *port = nullptr;
    call(name, UNCOUNTED, [&] {
        const auto &all = in_any_context<Description>(handle)->signature.*ports;
        require(index < all.size(), "the index is out of range", ACL_ERROR_INVALID_PARAM);
        port = &all[index];
    });
    return port;
}

Status describe_dims(const Port *port, aclmdlIODims *dims) {
    if (!port || !dims) return ACL_ERROR_INVALID_PARAM;
    snprintf(dims->name, sizeof dims->name, "%s", port->name.c_str());
    dims->dimCount = port->shape.size();
    std::copy(port->shape.begin(), port->shape.end(), dims->dims);
    return SUCCESS;
}

// A port with a dimension of -1 takes its whole buffer.
std::vector<View> bind_ports(Work &work, const std::vector<Port> &ports, const aclmdlDataset *handle) {
    auto dataset = in_any_context<Dataset>(handle);
    require(dataset->buffers.size() == ports.size(), "a dataset has the wrong number of buffers",
            ACL_ERROR_INVALID_PARAM);
    work.needs.push_back(dataset);
    std::vector<View> views;
    for (size_t i = 0; i < ports.size(); ++i) {
        auto buffer = in_any_context<DataBuffer>(dataset->buffers[i]);
        require(buffer->bytes >= ports[i].bytes(), "a buffer is too small", ACL_ERROR_INVALID_PARAM);
        require(uintptr_t(buffer->data) % 32 == 0, "a buffer is not aligned to 32 bytes",
                ACL_ERROR_RT_ADDR_UNALIGNED);
        work.needs.push_back(buffer);
        if (buffer->bytes)
            work.needs.push_back(
                checked_range("a buffer", uintptr_t(buffer->data), buffer->bytes, Memory::Device));
        size_t bytes = product(ports[i].shape) && !ports[i].bytes() ? buffer->bytes : ports[i].bytes();
        views.push_back(dense_view(buffer->data, ports[i].type, {int64_t(bytes / size_of(ports[i].type))}));
    }
    return views;
}

// It takes two turns, so that another execution of the model can be seen to come between.
Work offline_work(uint32_t id, const aclmdlDataset *input, const aclmdlDataset *output) {
    auto model = offline_model(id);
    Work work;
    work.needs = {model};
    auto inputs = bind_ports(work, model->signature.inputs, input);
    auto outputs = bind_ports(work, model->signature.outputs, output);
    work.begin = [=](const Occasion &occasion) { model->occupant = occasion.seed; };
    work.run = [=](const Occasion &occasion) {
        if (model->occupant != occasion.seed)
            fault(ACL_ERROR_RT_MODEL_EXECUTE, "two executions of one model overlap");
        run_om(inputs, outputs);
    };
    return work;
}

} // namespace

extern "C" {

aclError aclmdlLoadFromFile(const char *path, uint32_t *id) {
    return call(__func__, CONTEXT, [&] {
        require(path, "null path", ACL_ERROR_INVALID_PARAM);
        std::ifstream file(path);
        if (!file) fail(ACL_ERROR_INVALID_FILE, std::string("cannot open ") + path);
        std::ostringstream text;
        text << file.rdbuf();
        load_model(text.str(), id);
    });
}

aclError aclmdlLoadFromMem(const void *model, size_t bytes, uint32_t *id) {
    return call(__func__, CONTEXT, [&] {
        require(model, "null model", ACL_ERROR_INVALID_PARAM);
        load_model({static_cast<const char *>(model), bytes}, id);
    });
}

aclError aclmdlUnload(uint32_t id) {
    return call(__func__, CONTEXT | RELEASES, [&] {
        offline_model(id)->released = true;
        offline_models.erase(id);
        --live_objects;
    });
}

aclmdlDesc *aclmdlCreateDesc(void) {
    return construct<aclmdlDesc, Description>(__func__, [](Description &) {});
}

aclError aclmdlDestroyDesc(aclmdlDesc *handle) { return destruct<Description>(__func__, handle); }

aclError aclmdlGetDesc(aclmdlDesc *handle, uint32_t id) {
    return call(__func__, CONTEXT,
                [&] { in_any_context<Description>(handle)->signature = offline_model(id)->signature; });
}

#define GETTERS(Side, ports)                                                                                 \
    size_t aclmdlGetNum##Side##s(aclmdlDesc *handle) { return count_ports(__func__, handle, ports); }        \
    size_t aclmdlGet##Side##SizeByIndex(aclmdlDesc *handle, size_t index) {                                  \
        const Port *port = find_port(__func__, handle, ports, index);                                        \
        return port ? port->bytes() : 0;                                                                     \
    }                                                                                                        \
    const char *aclmdlGet##Side##NameByIndex(const aclmdlDesc *handle, size_t index) {                       \
        const Port *port = find_port(__func__, handle, ports, index);                                        \
        return port ? port->name.c_str() : "";                                                               \
    }                                                                                                        \
    aclDataType aclmdlGet##Side##DataType(const aclmdlDesc *handle, size_t index) {                          \
        const Port *port = find_port(__func__, handle, ports, index);                                        \
        return port ? port->type : ACL_DT_UNDEFINED;                                                         \
    }                                                                                                        \
    aclError aclmdlGet##Side##Dims(const aclmdlDesc *handle, size_t index, aclmdlIODims *dims) {             \
        return describe_dims(find_port(__func__, handle, ports, index), dims);                               \
    }
GETTERS(Input, &Signature::inputs)
GETTERS(Output, &Signature::outputs)
#undef GETTERS

aclDataBuffer *aclCreateDataBuffer(void *data, size_t bytes) {
    return construct<aclDataBuffer, DataBuffer>(
        __func__, [&](DataBuffer &buffer) { buffer.data = data, buffer.bytes = bytes; });
}

aclError aclDestroyDataBuffer(const aclDataBuffer *handle) { return destruct<DataBuffer>(__func__, handle); }

aclmdlDataset *aclmdlCreateDataset(void) {
    return construct<aclmdlDataset, Dataset>(__func__, [](Dataset &) {});
}

aclError aclmdlDestroyDataset(const aclmdlDataset *handle) { return destruct<Dataset>(__func__, handle); }

aclError aclmdlAddDatasetBuffer(aclmdlDataset *handle, aclDataBuffer *buffer) {
    return call(__func__, UNCOUNTED, [&] {
        in_any_context<DataBuffer>(buffer);
        in_any_context<Dataset>(handle)->buffers.push_back(buffer);
    });
}

aclError aclmdlExecute(uint32_t id, const aclmdlDataset *input, aclmdlDataset *output) {
    return call(__func__, CONTEXT | UNSAFE, [&] {
        Stream own;
        own.issue(offline_work(id, input, output));
        wait_for(own.last);
        report_fault(own.scope);
    });
}

aclError aclmdlExecuteAsync(uint32_t id, const aclmdlDataset *input, aclmdlDataset *output,
                            aclrtStream handle) {
    return call(__func__, CONTEXT, [&] {
        auto stream = stream_of(handle);
        stream->require_ordinary();
        stream->issue(offline_work(id, input, output));
    });
}
}

} // namespace stand_in
