// Lesson 3: a pipeline of three stages in one launch, with a sliding window.

#include <lanewise/lanewise.h>

#include <algorithm>
#include <iostream>
#include <vector>

using namespace lanewise;

namespace {

constexpr int height = 301, width = 500;

float pixel(int y, int x) {
  const bool is_inside = 0 <= y && y < height && 0 <= x && x < width;
  return is_inside ? static_cast<float>((y * 31 + x * 17) % 256) : 0;
}

/// Twice a pixel, less the mean of the 4 x 4 around it.
float sharpened(int y, int x) {
  float total = 0;
  for (int tap = 0; tap < 16; ++tap) total += pixel(y + tap / 4 - 1, x + tap % 4 - 1);
  return 2 * pixel(y, x) - total / 16;
}

}  // namespace

int main() try {
  // Only the taken side of a select is read, so padding is an ordinary compute.
  const Tensor image = placeholder({height, width}, f32, "image");
  const auto pad = [&](const Expr& y, const Expr& x) {
    return select(1 <= y && y <= height && 1 <= x && x <= width, image(y - 1, x - 1), 0);
  };
  const Tensor padded = compute({height + 3, width + 3}, pad, "padded");
  const ReduceAxis r = reduce_axis(4, "r");
  const Tensor across = compute(
      {height + 3, width}, [&](const Expr& y, const Expr& x) { return sum(padded(y, x + r), r); }, "across");
  const Tensor sharp = compute(
      {height, width},
      [&](const Expr& y, const Expr& x) { return 2 * image(y, x) - sum(across(y + r, x), r) / 16; }, "sharp");

  // A thread walks down a strip of 16 rows and 4 columns.
  Schedule s({image, sharp});
  const auto [y, x, tap] = s.loops<3>(sharp);
  const auto [by, row] = s.split(y, 16);
  const auto [bx, thread, lane] = s.split(x, {infer, 64, 4});
  s.reorder(by, bx, thread, row, tap, lane);
  s.bind_thread(by, block_y);
  s.bind_thread(bx, block_x);
  s.bind_thread(thread, thread_x);
  s.unroll(tap);
  s.vectorize(lane);

  // Left alone, each producer would be a launch, with its result in global memory. Instead `padded` becomes
  // part of its reader, and `across` is a ring of 4 rows in registers, of which each step computes one.
  s.compute_inline(padded);
  s.compute_at(across, row, {.slide = true});
  s.unroll(s.loops(across)[2]);
  s.unroll(row);
  std::cout << s << '\n';

  std::vector<float> input, expected;
  for (int place = 0; place < height * width; ++place) {
    input.push_back(pixel(place / width, place % width));
    expected.push_back(sharpened(place / width, place % width));
  }
  std::vector<float> output(input.size());
  const Kernel kernel = build(s, best_target());
  kernel(view(input, {height, width}), view(output, {height, width}));

  std::cout << (output == expected ? "Right" : "WRONG") << " on " << kernel.target() << ", in "
            << kernel.resources().size() << " launch\n";
  return output == expected ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
