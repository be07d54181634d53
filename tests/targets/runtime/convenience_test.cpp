// What a C++ caller would write without looking it up.
#include "tests/targets/runtime/fixtures.h"

namespace lanewise::testing {
namespace {

class Conveniences : public OnEachTarget {};
LANEWISE_ON_EACH_TARGET(Conveniences);

TEST_P(Conveniences, AStreamMayFollowTheArguments) {
  const Kernel kernel = build(add_constant(3), GetParam());
  const Array x = upload({1, 2, 3}), y({3}, f32, device_), z({3}, f32, device_);
  const Stream stream = Stream::create(device_);
  kernel(x, y, stream);
  kernel.call({y, z}, stream);
  kernel(z, y, Stream(stream.handle()));
  EXPECT_EQ(y.to_vector<float>(stream), (Floats{4, 5, 6}));
  EXPECT_EQ(kernel.outputs_for({x}).at(0).shape, Extents{3});
  EXPECT_GT(measure(kernel, {x, y}, {.repeats = 2}).median, 0);
  expect_error<CallError>([&] { kernel(x, stream); }, {"expected 2 arguments (x, y), got 1"});
}

TEST(Pointers, ToConstElementsAreInputs) {
  const Kernel kernel = build(add_constant(3), "host");
  const Floats x = {1, 2, 3};
  Floats y(3);
  kernel(view(x.data(), f32, {3}), view(y.data(), {3}));
  EXPECT_EQ(y, (Floats{2, 3, 4}));
  for (const ArrayView& fixed :
       {view(x.data(), f32, {3}), view(x.data(), {3}), view(static_cast<const void*>(x.data()), f32, {3})}) {
    expect_error<CallError>([&] { kernel(y, fixed); }, {"argument 'y'", "read-only"});
  }
}

TEST(Pointers, MustBeOfTheTypeThatTheViewNames) {
  double real = 0;
  int32_t integer = 0;
  uint16_t half = 0;
  std::array<uint8_t, 4> bytes{};
  expect_error<CallError>([&] { view(&real, f32, {1}); }, {"a pointer to f64 as f32"});
  expect_error<CallError>([&] { view(&std::as_const(integer), f32, {1}); }, {"a pointer to i32 as f32"});
  expect_error<CallError>([&] { view(&integer, i64, {1}); }, {"a pointer to i32 as i64"});
  expect_error<CallError>([&] { view(&half, f32, {1}); }, {"a pointer to u16 as f32"});
  EXPECT_EQ(view(&real, {1}).dtype, f64);
  EXPECT_EQ(view(&half, bf16, {1}).dtype, bf16);
  EXPECT_EQ(view(bytes.data(), f32, {1}).dtype, f32);
  EXPECT_EQ(view(static_cast<void*>(&real), f32, {2}).size(), 2);
}

TEST(Pointers, ABuiltInArrayKeepsItsLength) {
  float six[6] = {};
  EXPECT_EQ(view(six, {2, 3}).size(), 6);
  expect_error<CallError>([&] { view(six, {2, 4}); }, {"needs 8 elements, got 6"});
}

template <class Variable>
concept CanAccumulate = requires(Variable variable) { variable += 1; };
static_assert(CanAccumulate<Expr> && !CanAccumulate<ReduceAxis> && !CanAccumulate<ScalarArgument>);

TEST(Assignments, MeanWhatTheyDoForIntegers) {
  const auto steps = [](auto x) {
    x += 7, x *= 5, x -= 3, x /= 2, x <<= 3, x |= 5, x ^= 17, x %= 100, x >>= 1, x &= 45;
    return +x;
  };
  const Tensor x = placeholder({3}, i32, "x");
  const Kernel kernel = build({x, compute({3}, [&](const Expr& i) { return steps(x(i)); })}, "host");
  std::vector<int32_t> y(3);
  kernel(std::vector<int32_t>{0, 9, 40}, y);
  EXPECT_EQ(y, (std::vector{steps(0), steps(9), steps(40)}));
}

TEST(Bytes, AreWhatSaveWrites) {
  const TemporaryDirectory folder;
  const Kernel kernel = build(add_constant(3), "host");
  kernel.save(folder.path / "add.lwk");
  const std::string bytes = kernel.to_bytes();
  EXPECT_EQ(read_file(folder.path / "add.lwk"), bytes);
  Floats y(3);
  Kernel::from_bytes(bytes)(Floats{1, 2, 3}, y);
  EXPECT_EQ(y, (Floats{2, 3, 4}));
  expect_error<Error>([&] { Kernel::from_bytes(bytes.substr(0, 100)); }, {"these bytes", "truncated"});
}

}  // namespace
}  // namespace lanewise::testing
