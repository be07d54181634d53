#include "tests/targets/launcher/stand_in.h"

#include <cstdlib>
#include <cstring>
#include <deque>

namespace stand_in {

Driver& driver() {
  static auto* const state = new Driver;
  return *state;
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

bool& relaxed_capture() {
  thread_local bool relaxed = false;
  return relaxed;
}

void* Driver::handle_on(int device) {
  static std::array<int, 2> handles = {0, 1};
  return &handles.at(device);
}

void Driver::require(bool condition, const std::string& mistake) {
  if (!condition) mistakes.push_back(mistake);
}

void Driver::unsafe(const std::string& call) {
  require(!capturing || relaxed_capture(), call + " during a capture");
}

void* Driver::load(const std::string& image) {
  unsafe("loading a module");
  images.push_back(image);
  return handle_on(current_device());
}

Function* Driver::function(void* module, const char* name) {
  static std::deque<Function> functions;
  require(images.back().find(name) != std::string::npos, "no such function in the image");
  return &functions.emplace_back(Function{name, *static_cast<int*>(module)});
}

void Driver::launch(Launch launch, void** values) {
  require(launch.function->device == current_device(), "a launch on a device that is not current");
  for (size_t n = 0; n < values_to_record; ++n)
    std::memcpy(&launch.values.emplace_back(), values[n], sizeof(uint64_t));
  launches.push_back(launch);
  sequence += 'L';
}

void* Driver::allocate(size_t bytes) {
  ++allocations;
  return std::aligned_alloc(256, (bytes + 255) / 256 * 256);
}

void Driver::free(void* memory) {
  --allocations;
  std::free(memory);
}

bool Driver::take_workspace(void** memory, size_t bytes, void* pool, void* stream) {
  require(pool == handle_on(current_device()), "workspace from another device's pool");
  if (out_of_memory && !sequence.empty()) return false;
  *memory = allocate(bytes);
  workspace_streams.insert(stream);
  sequence += '+';
  return true;
}

void Driver::give_workspace(void* memory, void* stream) {
  free(memory);
  workspace_streams.insert(stream);
  sequence += '-';
}

}  // namespace stand_in
