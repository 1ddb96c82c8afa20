// The folder of compiled programs, which processes and threads share.
#pragma once

#include <string>

namespace stand_in {

constexpr size_t DIGEST_LENGTH = 32;
std::string digest(const std::string &text);

std::string cache_path(const std::string &name);
bool file_exists(const std::string &path);

// A file that no other thread or process uses. It is removed unless it is published.
struct ScratchFile {
    std::string path;

    ScratchFile();
    ScratchFile(const ScratchFile &) = delete;
    ~ScratchFile();
    std::string read() const;
    void write(const std::string &text) const;
    // Atomic. The first to publish wins, so a file never changes under a process that has loaded it.
    void publish(const std::string &as) const;
};

} // namespace stand_in
