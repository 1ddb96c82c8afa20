#include "chip.h"
#include "core.h"

namespace stand_in {
namespace {

Chip chip_named(const std::string &name) {
    if (name.starts_with("Ascend310P")) return {name, Family::P310, 1024, 1023, 8, 7};
    if (name.starts_with("Ascend310B")) return {name, Family::B310, 512, 65536, 1, 1};
    if (name.starts_with("Ascend910_93")) return {name, Family::A3, 1984, 65536, 24, 48};
    // Plain Ascend910B is of the first generation.
    if (name.starts_with("Ascend910B") && name != "Ascend910B")
        return {name, Family::A2, 1984, 65536, 20, 40};
    return {name, Family::First910, 2048, 65535, 32, 0};
}

} // namespace

Chip chip() {
    const char *name = getenv("STAND_IN_SOC");
    Chip found = chip_named(name && *name ? name : "Ascend910B3");
    found.streams = setting("STAND_IN_STREAMS", found.streams);
    found.events = setting("STAND_IN_EVENTS", found.events);
    return found;
}

void need_feature(bool present, const char *feature) {
    if (!present) fail(UNSUPPORTED, chip().name + " does not support " + feature);
}

} // namespace stand_in
