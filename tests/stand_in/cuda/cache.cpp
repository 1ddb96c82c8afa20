#include "cache.h"
#include "core.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/stat.h>
#include <unistd.h>

namespace stand_in {
namespace {

[[noreturn]] void give_up(const std::string &path) {
    fprintf(stderr, "CUDA stand-in: cannot use %s: %s\n", path.c_str(), strerror(errno));
    abort();
}

std::string make_cache_folder() {
    const char *chosen = getenv("STAND_IN_CACHE"), *temporary = getenv("TMPDIR");
    bool is_chosen = chosen && *chosen;
    std::string folder = temporary && *temporary ? temporary : "/tmp";
    folder = is_chosen ? chosen : folder + format("/anabranch-stand-in-%u", getuid());
    for (size_t slash = 0; slash != std::string::npos;) {
        slash = folder.find('/', slash + 1);
        mkdir(folder.substr(0, slash).c_str(), 0700);
    }
    struct stat status;
    if (stat(folder.c_str(), &status)) give_up(folder);
    // Code is loaded from here, and anyone could have made a folder of the default name.
    errno = EPERM;
    if (!is_chosen && status.st_uid != getuid()) give_up(folder);
    return folder;
}

} // namespace

// FNV-1a with 128 bits.
std::string digest(const std::string &text) {
    using Wide = unsigned __int128;
    Wide hash = Wide(0x6c62272e07bb0142) << 64 | 0x62b821756295c58d;
    for (unsigned char byte : text) hash = (hash ^ byte) * (Wide(1) << 88 | 0x13b);
    return format("%016lx%016lx", uint64_t(hash >> 64), uint64_t(hash));
}

std::string cache_path(const std::string &name) {
    static const std::string &folder = *new std::string(make_cache_folder());
    return folder + "/" + name;
}

bool file_exists(const std::string &path) { return access(path.c_str(), F_OK) == 0; }

ScratchFile::ScratchFile() : path(cache_path("scratch-XXXXXX")) {
    int file = mkstemp(path.data());
    if (file < 0) give_up(path);
    close(file);
}

ScratchFile::~ScratchFile() { unlink(path.c_str()); }

std::string ScratchFile::read() const {
    FILE *file = fopen(path.c_str(), "re");
    if (!file) give_up(path);
    std::string text;
    char chunk[4096];
    while (size_t count = fread(chunk, 1, sizeof chunk, file)) text.append(chunk, count);
    fclose(file);
    return text;
}

void ScratchFile::write(const std::string &text) const {
    FILE *file = fopen(path.c_str(), "we");
    if (!file || fwrite(text.data(), 1, text.size(), file) != text.size() || fclose(file)) give_up(path);
}

void ScratchFile::publish(const std::string &as) const {
    if (link(path.c_str(), as.c_str()) && errno != EEXIST) give_up(as);
}

} // namespace stand_in
