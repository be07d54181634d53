#include <optional>

#include "tests/targets/runtime/fixtures.h"

namespace lanewise::testing {
namespace {

using ::testing::ElementsAre;
using Bytes = std::vector<uint8_t>;

/// The arrays here are huge but barely touched, so they take address space and no memory.
class Large : public OnEachTarget {
 protected:
  std::optional<Array> reserve(int64_t bytes) {
    try {
      return Array({bytes}, u8, device_);
    } catch (const CallError&) {
      return std::nullopt;
    }
  }

  void copy(const ArrayView& from, const ArrayView& to) {
    if (!copier_) {
      const Shape shape = {size_var("m"), size_var("n")};
      const Tensor x = placeholder(shape, u8, "x");
      copier_ =
          build({x, compute(shape, [&](const Expr& i, const Expr& j) { return x(i, j); }, "y")}, GetParam());
    }
    (*copier_)(from, to);
  }

  std::optional<Kernel> copier_;
};
LANEWISE_ON_EACH_TARGET(Large);

TEST_P(Large, LastElementOfFourGigabytes) {
  constexpr int64_t side = 66000;
  const std::optional<Array> memory = reserve(side * side);
  if (!memory) GTEST_SKIP() << "the device cannot allocate 4.4 GB";
  const Array mark(view(Bytes{7, 42}, {1, 2}), device_);
  copy(mark.view(), window(memory->view(), side * side - 2, {1, 2}));

  for (const Expr& n : {Expr(side), size_var("n")}) {
    const Tensor a = placeholder({n, n}, u8, "A");
    const Array corner({2}, u8, device_);
    const Tensor last = compute({2}, [&](const Expr& i) { return a(n - 1, n - 1 - i); }, "last");
    build({a, last}, GetParam())(window(memory->view(), 0, {side, side}), corner);
    EXPECT_THAT(corner.to_vector<uint8_t>(), ElementsAre(42, 7));
  }
}

TEST_P(Large, FewElementsFarApart) {
  constexpr int64_t stride = (int64_t{1} << 30) + 16;
  const std::optional<Array> memory = reserve(2 * stride + 2);
  if (!memory) GTEST_SKIP() << "the device cannot allocate 2.2 GB";
  const Array rows(view(Bytes{1, 2, 3, 4, 5, 6}, {3, 2}), device_), result({3, 2}, u8, device_);
  copy(rows.view(), window(memory->view(), 0, {3, 2}, {stride, 1}));
  copy(window(memory->view(), 2 * stride, {3, 2}, {-stride, 1}), result.view());
  EXPECT_THAT(result.to_vector<uint8_t>(), ElementsAre(5, 6, 3, 4, 1, 2));

  const Tensor a = placeholder({3, 2}, u8, "A");
  const Tensor next = compute({3, 2}, [&](const Expr& i, const Expr& j) { return a(i, j) + 1; }, "next");
  build({a, next}, GetParam())(window(memory->view(), 0, {3, 2}, {stride, 1}), result);
  EXPECT_THAT(result.to_vector<uint8_t>(), ElementsAre(2, 3, 4, 5, 6, 7));
}

TEST_P(Large, LengthThatRoundsUpPastInt32) {
  if (!info_of(device_).is_gpu) GTEST_SKIP() << "2^31 threads take too long on a CPU";
  constexpr int64_t length = (int64_t{1} << 31) - 1;
  const Array memory({length + 1}, u8, device_), ends(view(Bytes{255, 255, 255}, {1, 3}), device_);
  const ArrayView tail = window(memory.view(), length - 2, {1, 3});
  for (const Expr& n : {Expr(length), size_var("n")}) {
    const Tensor y = compute({n}, [](const Expr& i) { return cast(i % 251, u8); }, "y");
    Schedule s({y});
    const auto [block, thread] = s.split(s.loops(y)[0], 256);
    s.bind_thread(block, block_x);
    s.bind_thread(thread, thread_x);
    ends.copy_from(view(Bytes{255, 255, 255}, {1, 3}));
    copy(ends.view(), tail);
    build(s, GetParam())(memory.view().slice(0, 0, length));
    copy(tail, ends.view());
    EXPECT_THAT(ends.to_vector<uint8_t>(), ElementsAre((length - 2) % 251, (length - 1) % 251, 255));
  }
}

TEST_P(Large, MoreRowsThanTheGridHasAlongY) {
  const auto rows_on_y = [&](const Expr& n) {
    const Tensor x = placeholder({n, 4}, f32, "x");
    const Tensor y = compute({n, 4}, [&](const Expr& i, const Expr& j) { return x(i, j) + 1; }, "y");
    Schedule s({x, y});
    s.bind_thread(s.loops(y)[0], block_y);
    s.bind_thread(s.loops(y)[1], thread_x);
    return build(s, GetParam() == "host" ? "host:sm_90" : GetParam());
  };
  const Kernel any_size = rows_on_y(size_var("n"));
  for (const int64_t rows : {65535, 65536, 200000}) {
    const Floats x = counting(rows * 4);
    for (const Kernel& kernel : {any_size, rows_on_y(rows)}) {
      Floats y(x.size());
      kernel(view(x, {rows, 4}), view(y, {rows, 4}));
      EXPECT_TRUE(y == counting(y.size(), 1)) << rows;
    }
  }
}

}  // namespace
}  // namespace lanewise::testing
