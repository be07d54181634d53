#include <fmt/format.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "targets/host/driver/module.h"
#include "targets/runtime/driver.h"
#include "targets/runtime/variant.h"

namespace lanewise::runtime {
namespace {

using Clock = std::chrono::steady_clock;

class HostModule : public Module {
 public:
  explicit HostModule(const Variant& variant) : module_(variant.compiled.image) {
    for (const Launch& launch : variant.launches) entries_.push_back(&module_.entry(launch.name));
  }
  void launch(size_t launch, const Grid& grid, void** values, void* /*stream*/) const override {
    targets::host::run(*entries_[launch], grid, values);
  }

 private:
  targets::host::Module module_;
  std::vector<const targets::host::Entry*> entries_;
};

/// Does everything at once, on the calling thread, so streams mean nothing to it.
class Host : public Platform, Driver {
 public:
  Host() { devices.push_back({.name = "CPU"}); }
  Driver& driver(int /*index*/, void* /*stream*/) override { return *this; }

 private:
  std::unique_ptr<Module> load(const Variant& variant, void* /*stream*/) override {
    return std::make_unique<HostModule>(variant);
  }

  std::shared_ptr<void> allocate(int64_t bytes) override { return {acquire(bytes, nullptr), std::free}; }
  void* acquire(int64_t bytes, void* /*stream*/) override {
    constexpr size_t alignment = 256;  // what DLPack's consumers may assume
    constexpr int64_t address_space = int64_t{1} << 47;
    void* memory = nullptr;
    if (bytes < address_space && posix_memalign(&memory, alignment, bytes) == 0) return memory;
    throw CallError(fmt::format("out of memory: cannot allocate {} bytes on the host", bytes));
  }
  void release(void* memory, void* /*stream*/) noexcept override { std::free(memory); }

  void copy_in(void* memory, const void* host, int64_t bytes, void* /*stream*/) override {
    std::memmove(memory, host, bytes);
  }
  void copy_out(void* host, void* memory, int64_t bytes, void* /*stream*/) override {
    std::memmove(host, memory, bytes);
  }
  void clear(void* memory, int64_t bytes, void* /*stream*/) override { std::memset(memory, 0, bytes); }

  std::shared_ptr<void> create_stream() override { return nullptr; }
  void synchronize(void* /*stream*/) override {}

  std::shared_ptr<void> record(void* /*stream*/) override {
    return std::make_shared<Clock::time_point>(Clock::now());
  }
  double seconds_between(void* start, void* end) override {
    return std::chrono::duration<double>(*static_cast<Clock::time_point*>(end) -
                                         *static_cast<Clock::time_point*>(start))
        .count();
  }
};

}  // namespace

std::unique_ptr<Platform> open_host() { return std::make_unique<Host>(); }

}  // namespace lanewise::runtime
