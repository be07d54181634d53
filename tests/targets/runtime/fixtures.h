#pragma once

#include <lanewise/lanewise.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>

#include "tests/support/errors.h"

namespace lanewise::testing {

using Floats = std::vector<float>;

inline Floats counting(size_t count, float first = 0) {
  Floats values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// C = A + B, for matrices of any size.
inline Arguments matrix_sum() {
  const Shape shape = {size_var("m"), size_var("n")};
  const Tensor a = placeholder(shape, f32, "A"), b = placeholder(shape, f32, "B");
  return {a, b, compute(shape, [&](const Expr& i, const Expr& j) { return a(i, j) + b(i, j); }, "C")};
}

/// y = x + `addend`, in blocks of `threads`.
inline Schedule add_constant(const Expr& length, float addend = 1, int threads = 4, bool in_place = false) {
  const Tensor x = placeholder({length}, f32, "x");
  const Tensor y = compute({length}, [&](const Expr& i) { return x(i) + addend; }, "y");
  Schedule s({x, y}, in_place ? ScheduleOptions{.in_place = {{y, x}}} : ScheduleOptions{});
  const auto [block, thread] = s.split(s.loops(y)[0], threads);
  s.bind_thread(block, block_x);
  s.bind_thread(thread, thread_x);
  return s;
}

/// Each stage reverses the one before and adds 1, in a launch of its own.
inline Schedule reversing_chain(const Expr& length, int stages) {
  std::vector<Tensor> chain = {placeholder({length}, f32, "x")};
  for (int n = 0; n < stages; ++n) {
    const Tensor last = chain.back();
    chain.push_back(compute(
        {length}, [&](const Expr& i) { return last(length - 1 - i) + 1; }, "stage" + std::to_string(n)));
  }
  Schedule s({chain.front(), chain.back()});
  for (const Tensor& stage : s.stages()) {
    const auto [block, thread] = s.split(s.loops(stage)[0], 32);
    s.bind_thread(block, block_x);
    s.bind_thread(thread, thread_x);
  }
  return s;
}

/// The sum of `count` arrays of four elements, in one launch.
inline Schedule sum_of_arrays(int count) {
  std::vector<Tensor> tensors;
  tensors.reserve(count + 1);
  for (int n = 0; n < count; ++n) tensors.push_back(placeholder({4}, f32, "x" + std::to_string(n)));
  const auto add_all = [&](const Expr& i) {
    Expr total = tensors[0](i);
    for (int n = 1; n < count; ++n) total = total + tensors[n](i);
    return total;
  };
  tensors.push_back(compute({4}, add_all, "total"));
  Schedule s(tensors);
  s.bind_thread(s.loops(tensors.back())[0], thread_x);
  return s;
}

/// Runs a test for each of `all_targets`, and skips those without a device.
class OnEachTarget : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      device_ = device_named(GetParam());
    } catch (const CallError& error) {
      GTEST_SKIP() << error.what();
    }
  }
  [[nodiscard]] Array upload(const Floats& values) const { return {view(values), device_}; }

  Device device_;
};

#define LANEWISE_ON_EACH_TARGET(Suite)                                                     \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::Values("host", "opencl", "cuda", "rocm"), \
                           [](const auto& test) { return test.param; })

/// Elements of a flat array in another shape, starting from the one at `first`.
inline ArrayView window(const ArrayView& flat, int64_t first, const Extents& shape,
                        const Extents& strides = {}) {
  ArrayView result = view(flat.data, flat.dtype, shape, flat.device, strides);
  result.byte_offset = flat.byte_offset + first * size_of(flat.dtype);
  return result;
}

class TemporaryDirectory {
 public:
  TemporaryDirectory() {
    std::string name = ::testing::TempDir() + "lanewise-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
    path = name;
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  [[nodiscard]] std::vector<std::filesystem::path> files() const {
    std::vector<std::filesystem::path> found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
      if (entry.is_regular_file()) found.push_back(entry.path());
    }
    return found;
  }

  std::filesystem::path path;
};

inline std::string read_file(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

inline void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

}  // namespace lanewise::testing
