#include "tests/targets/launcher/stand_in.h"

#include <cstdlib>
#include <cstring>
#include <deque>

namespace stand_in {
namespace {

/// Never destroyed, since kernels and arrays may outlive a static.
template <class Value>
Value& lasting() {
  static auto* const value = new Value;
  return *value;
}

}  // namespace

Installation& installation() { return lasting<Installation>(); }
Driver& driver() { return lasting<Driver>(); }

Context* primary_context(int device) {
  static std::array<Context, 2> primaries = {{{0, 1}, {1, 2}}};
  return &primaries.at(device);
}

std::vector<Context*>& contexts() {
  thread_local std::vector<Context*> stack;
  return stack;
}

Context* current_context() { return contexts().empty() ? primary_context(0) : contexts().back(); }

bool& relaxed_capture() {
  thread_local bool relaxed = false;
  return relaxed;
}

int& last_error() {
  thread_local int error = 0;
  return error;
}

void Driver::require(bool condition, const std::string& mistake) {
  if (!condition) mistakes.push_back(mistake);
}

void Driver::unsafe(const std::string& call) {
  require(captured_stream == nullptr || relaxed_capture(), call + " during a capture");
}

Module* Driver::load(const std::string& image) {
  unsafe("loading a module");
  images.push_back(image);
  return &lasting<std::deque<Module>>().emplace_back(Module{image, *current_context()});
}

void Driver::unload(void* module) {
  unsafe("unloading a module");
  const Module& dying = *static_cast<Module*>(module);
  require(!dying.is_busy && !dying.is_in_a_graph, "unloading a module that is still needed");
  require(dying.context.id == current_context()->id, "unloading another context's module");
  ++unloaded;
}

Function* Driver::function(void* module, const char* name) {
  auto* loaded = static_cast<Module*>(module);
  require(loaded->image.find(name) != std::string::npos, "no such function in the image");
  return &lasting<std::deque<Function>>().emplace_back(Function{name, loaded});
}

void Driver::launch(Launch launch, void** values) {
  Module& module = *launch.function->module;
  launch.context = current_context();
  require(module.context.id == launch.context->id, "a launch of another context's function");
  require(launch.stream == nullptr || static_cast<Stream*>(launch.stream)->context == launch.context,
          "a launch on another context's stream");
  (is_capturing(launch.stream) ? module.is_in_a_graph : module.is_busy) = true;
  busy_.push_back(&module);
  for (size_t n = 0; n < values_to_record; ++n)
    std::memcpy(&launch.values.emplace_back(), values[n], sizeof(uint64_t));
  launches.push_back(launch);
  sequence += 'L';
}

void Driver::finish_work() {
  for (Module* module : busy_) module->is_busy = false;
  busy_.clear();
}

void* Driver::allocate(size_t bytes) {
  unsafe("an allocation");
  ++allocations;
  return std::aligned_alloc(256, (bytes + 255) / 256 * 256);
}

void Driver::free(void* memory) {
  unsafe("a free");
  finish_work();
  --allocations;
  std::free(memory);
}

void* Driver::create_pool(int device) {
  unsafe("a new pool");
  ++pools;
  return primary_context(device);
}

void Driver::note_workspace(char action, void* stream) {
  if (!is_capturing(stream)) unsafe("another stream's workspace");
  allocations += action == '+' ? 1 : -1;
  workspace_streams.insert(stream);
  sequence += action;
}

bool Driver::take_workspace(void** memory, size_t bytes, void* pool, void* stream) {
  require(pool == primary_context(current_context()->device), "workspace from another device's pool");
  *memory = nullptr;
  if (out_of_memory && !sequence.empty()) return false;
  *memory = std::malloc(bytes);
  note_workspace('+', stream);
  return true;
}

void Driver::give_workspace(void* memory, void* stream) {
  std::free(memory);
  note_workspace('-', stream);
}

Stream* Driver::create_stream() {
  ++allocations;
  return new Stream{current_context()};
}

void Driver::destroy_stream(void* stream) {
  --allocations;
  delete static_cast<Stream*>(stream);
}

void Driver::synchronize(void* stream) {
  require(!is_capturing(stream), "a wait for a captured stream");
  unsafe("a wait");
}

void Driver::synchronize_device() {
  require(captured_stream == nullptr, "a wait for the device during a capture");
  finish_work();
}

float* Driver::create_event() {
  ++allocations;
  return new float;
}

void Driver::destroy_event(void* event) {
  --allocations;
  delete static_cast<float*>(event);
}

void Driver::record(void* event) const { *static_cast<float*>(event) = static_cast<float>(launches.size()); }

float Driver::milliseconds_between(void* start, void* end) {
  return *static_cast<float*>(end) - *static_cast<float*>(start);
}

}  // namespace stand_in
