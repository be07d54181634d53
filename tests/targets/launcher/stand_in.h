#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

// A driver with two devices that records what it is asked, and runs nothing. Its functions are defined
// against CUDA's and HIP's own headers, so the launcher's idea of each signature, struct and constant is put
// to the test.
namespace stand_in {

/// HIP has only the primary ones.
struct Context {
  int device = 0;
  uint64_t id = 0;
  bool is_destroyed = false;
};

struct Stream {
  Context* context = nullptr;
};

struct Module {
  std::string image;
  Context context;  // as it was at the time
  bool is_busy = false, is_in_a_graph = false;
};

struct Function {
  std::string name;
  Module* module = nullptr;
};

struct Launch {
  const Function* function = nullptr;
  std::array<unsigned, 3> grid{}, block{};
  void* stream = nullptr;
  std::vector<uint64_t> values;
  Context* context = nullptr;
};

/// The launcher asks for these once in a process.
struct Installation {
  int cuda_version = 13000, capability = 90, cuda_shared_bytes = 227 * 1024;
  int hip_version = 50731921;
  std::string processor = "gfx90a", features = ":sramecc+:xnack-";
  int start_error = 0;  // of cuInit and hipGetDeviceCount
  bool has_pools = true;
};

struct Driver {
  // Set by tests.
  void* captured_stream = nullptr;
  bool out_of_memory = false;  // after the first workspace
  size_t values_to_record = 0;

  std::vector<std::string> images;
  std::vector<Launch> launches;
  std::string sequence;  // '+' for each workspace taken, '-' given back, 'L' for each launch
  std::set<void*> workspace_streams;
  std::vector<std::string> mistakes;  // what a real driver would have rejected
  int allocations = 0;                // alive
  int unloaded = 0, pools = 0;
  size_t cleared_bytes = 0;  // by the last fill

  [[nodiscard]] bool is_capturing(void* stream) const {
    return stream != nullptr && stream == captured_stream;
  }
  void require(bool condition, const std::string& mistake);

  Module* load(const std::string& image);
  void unload(void* module);
  Function* function(void* module, const char* name);
  void launch(Launch launch, void** values);

  void* allocate(size_t bytes);
  /// Waits for all queued work.
  void free(void* memory);
  void* create_pool(int device);
  /// Returns false when out of memory.
  bool take_workspace(void** memory, size_t bytes, void* pool, void* stream);
  void give_workspace(void* memory, void* stream);

  Stream* create_stream();
  void destroy_stream(void* stream);
  void synchronize(void* stream);
  void synchronize_device();

  // An event holds the number of launches before it, and each launch takes a millisecond.
  float* create_event();
  void destroy_event(void* event);
  void record(void* event) const;
  static float milliseconds_between(void* start, void* end);

 private:
  /// For the calls that any capture forbids, unless the thread's mode is relaxed.
  void unsafe(const std::string& call);
  void note_workspace(char action, void* stream);
  void finish_work();

  std::vector<Module*> busy_;
};

Installation& installation();
Driver& driver();
Context* primary_context(int device);

// For the calling thread.
/// The last is current. HIP takes an empty list for device 0.
std::vector<Context*>& contexts();
Context* current_context();
bool& relaxed_capture();
int& last_error();

}  // namespace stand_in
