#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

// A driver with two devices that records what it is asked, and runs nothing. Its functions are defined
// against HIP's own headers, so the launcher's idea of each signature, struct and constant is put to
// the test.
namespace stand_in {

struct Function {
  std::string name;
  int device = 0;
};

struct Launch {
  const Function* function = nullptr;
  std::array<unsigned, 3> grid{}, block{};
  void* stream = nullptr;
  std::vector<uint64_t> values;
};

struct Driver {
  // Set by tests.
  bool capturing = false;
  bool out_of_memory = false;  // after the first workspace
  size_t values_to_record = 0;

  std::vector<std::string> images;
  std::vector<Launch> launches;
  std::string sequence;  // '+' for each workspace taken, '-' given back, 'L' for each launch
  std::set<void*> workspace_streams;
  std::vector<std::string> mistakes;  // what a real driver would have rejected
  int allocations = 0;                // alive
  int unloaded = 0;

  /// For the calls that a capture forbids, unless the thread's mode is relaxed.
  void unsafe(const std::string& call);
  void require(bool condition, const std::string& mistake);
  void* load(const std::string& image);
  Function* function(void* module, const char* name);
  void launch(Launch launch, void** values);
  void* allocate(size_t bytes);
  void free(void* memory);
  /// Returns false when out of memory.
  bool take_workspace(void** memory, size_t bytes, void* pool, void* stream);
  void give_workspace(void* memory, void* stream);
  /// A pool or a module: a handle that knows its device.
  static void* handle_on(int device);
};

Driver& driver();
/// For the calling thread.
int& current_device();
bool& relaxed_capture();

}  // namespace stand_in
