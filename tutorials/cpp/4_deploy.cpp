// Lesson 4, second half: run a saved softmax. This program links only lanewise::runtime, which has no LLVM.
//
//   lesson_4_deploy softmax.lwk

#include <lanewise/runtime.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <vector>

using namespace lanewise;

int main(int argc, char** argv) try {
  if (argc != 2) throw Error("usage: lesson_4_deploy FILE");
  const Kernel softmax = load(argv[1]);

  // The softmax of log(1), log(2), ... is 1, 2, ... over their sum, whatever is added to the whole row.
  constexpr int rows = 7, columns = 1024, row_sum = columns * (columns + 1) / 2;
  std::vector<float> logits, expected;
  for (int row = 0; row < rows; ++row) {
    for (int weight = 1; weight <= columns; ++weight) {
      logits.push_back(static_cast<float>(std::log(weight) + 20 * row));
      expected.push_back(static_cast<float>(weight) / row_sum);
    }
  }

  // view(pointer, shape, device) would wrap device memory of your own, and a stream may come last.
  const Device device = softmax.default_device();
  const Array x(view(logits, {rows, columns}), device), p({rows, columns}, f32, device);
  softmax(x, p);

  const auto is_close = [](float a, float b) { return std::abs(a - b) <= 1e-4 * b; };
  const bool is_right = std::ranges::equal(p.to_vector<float>(), expected, is_close);
  std::cout << (is_right ? "Right" : "WRONG") << " on " << softmax.target() << '\n';

  try {
    softmax(x, Array({rows, 10}, f32, device));
  } catch (const CallError& error) {
    std::cout << "A saved kernel still checks its calls: " << error.what() << '\n';
    return is_right ? 0 : 1;
  }
  return 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
