// Times chains of 20 and of 200 stages, from their definition to a built kernel, with the disk cache off.
// Usage: build_scaling [TARGET...]. Fails if a long chain takes more than 15 times as long as a short one.
#include <fmt/format.h>
#include <lanewise/lanewise.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>

namespace {

using namespace lanewise;

constexpr int short_chain = 20, long_chain = 200, repeats = 3;
constexpr double largest_ratio = 15;
constexpr int64_t side = 512;

struct Chain {
  const char* name;
  std::function<Expr(const Tensor& previous, const Expr& i, const Expr& j)> element;
};

Expr elementwise(const Tensor& x, const Expr& i, const Expr& j) {
  return maximum(x(i, j) * 0.5 + 1, x(i, j));
}

Expr stencil(const Tensor& x, const Expr& i, const Expr& j) {
  return x(maximum(i - 1, 0), j) + x(i, j) + x(i, minimum(j + 1, side - 1));
}

Expr centred(const Tensor& x, const Expr& i, const Expr& j) {
  const ReduceAxis k = reduce_axis(side);
  return x(j, i) - sum(x(i, k), k) / side;
}

/// Processor time, which other programs disturb less than they do the clock.
double seconds_to_build(const Chain& chain, int stages, const std::string& target) {
  const std::clock_t start = std::clock();
  const Tensor input = placeholder({side, side}, f32, "input");
  Tensor last = input;
  for (int n = 0; n < stages; ++n)
    last = compute(
        {side, side}, [&](const auto& i, const auto& j) { return chain.element(last, i, j); }, "stage");
  build({input, last}, target);
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

}  // namespace

int main(int count, char** words) try {
  setenv("LANEWISE_CACHE", "off", 1);
  std::vector<std::string> targets(words + 1, words + count);
  if (targets.empty()) targets = {"cuda:sm_90", "rocm:gfx900", "opencl:nvidia", "host"};

  double worst = 0;
  fmt::print("{:14}{:14}{:>6} stages{:>6} stages{:>8}\n", "target", "chain", short_chain, long_chain,
             "ratio");
  for (const std::string& target : targets) {
    for (const Chain& chain :
         {Chain{"elementwise", elementwise}, {"stencils", stencil}, {"reductions", centred}}) {
      const auto best = [&](int stages) {
        double least = seconds_to_build(chain, stages, target);
        for (int n = 1; n < repeats; ++n) least = std::min(least, seconds_to_build(chain, stages, target));
        return least;
      };
      const double few = best(short_chain), many = best(long_chain);
      fmt::print("{:14}{:14}{:>10.1f} ms{:>10.1f} ms{:>8.1f}\n", target, chain.name, few * 1e3, many * 1e3,
                 many / few);
      std::fflush(stdout);
      worst = std::max(worst, many / few);
    }
  }
  return worst <= largest_ratio ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return EXIT_FAILURE;
}
