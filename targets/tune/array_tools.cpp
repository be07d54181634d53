#include "targets/tune/array_tools.h"

#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <numeric>

#include "dsl/language/reductions.h"
#include "targets/build/build.h"
#include "targets/runtime/lazy.h"

namespace lanewise::targets {
namespace {

constexpr int64_t block_threads = 64;
constexpr int64_t chunk = 4096;            // elements for each block of a sum
constexpr double largest_surveyed = 1e15;  // so that the squares of a chunk add up within f32

Expr scramble(Expr bits) {
  for (const uint32_t odd : {0x85ebca6bU, 0xc2b2ae35U}) bits = (bits ^ (bits >> 15)) * odd;
  return bits ^ (bits >> 16);
}

Schedule fill_schedule(DType type) {
  const ScalarArgument seed = scalar(u32, "seed"), low = scalar(f32, "low"), high = scalar(f32, "high");
  const ScalarArgument has_both_signs = scalar(bool_, "has_both_signs");
  const auto element = [&](const Expr& i) {
    const Expr bits = scramble(cast(i, u32) + scramble(seed));
    Expr value = low + (high - low) * (cast(bits >> 9, f32) * 0x1p-23);
    if (!is_float(type)) value = floor(value);
    return cast(select(has_both_signs && (bits & 1) == 1, -value, value), type);
  };
  const Tensor filled = compute({size_var("n")}, element, "filled");
  Schedule s({seed, low, high, has_both_signs, filled});
  const auto [block, step, thread] = s.split(s.loops(filled)[0], {infer, 16, block_threads});
  s.reorder(thread, step);
  s.bind_thread(block, block_x);
  s.bind_thread(thread, thread_x);
  return s;
}

/// Adds an output for each term, which holds its sum over each chunk of `count` elements.
Schedule chunk_sums(Arguments arguments, const Expr& count,
                    const std::vector<std::function<Expr(const Expr&)>>& terms) {
  for (const auto& term : terms) {
    const ReduceAxis k = reduce_axis(chunk);
    const auto element = [&](const Expr& part) {
      const Expr i = part * chunk + k;
      return sum(select(i < count, cast(term(i), f32), 0), k);
    };
    arguments.emplace_back(compute({(count + chunk - 1) / chunk}, element, "sums"));
  }
  Schedule s(arguments);
  for (const Tensor& sums : s.stages()) {
    const auto [part, k] = s.loops<2>(sums);
    const auto [step, thread] = s.split(k, block_threads);
    s.reorder(thread, step);
    s.bind_thread(part, block_x);
    s.bind_thread(thread, thread_x);
  }
  return s;
}

Expr is_finite(const Expr& x) { return abs(x) < std::numeric_limits<double>::infinity(); }

Schedule survey_schedule(DType type) {
  const Expr count = size_var("n");
  const Tensor array = placeholder({count}, type, "array");
  const auto square = [&](const Expr& i) {
    const Expr size = fmin(abs(cast(array(i), f32)), largest_surveyed);
    return select(is_finite(array(i)), size * size, 0);
  };
  return chunk_sums({array}, count, {[&](const Expr& i) { return is_finite(array(i)); }, square});
}

Schedule compare_schedule(DType type) {
  const Expr count = size_var("n");
  const Tensor actual = placeholder({count}, type, "actual"),
               expected = placeholder({count}, type, "expected");
  const ScalarArgument relative = scalar(f32, "relative"), typical = scalar(f32, "typical");
  const auto differs = [&](const Expr& i) {
    const Expr a = actual(i), e = expected(i);
    if (!is_float(type)) return a != e;
    // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
    const Expr are_nan = a != a && e != e;
    return !(a == e || are_nan || (is_finite(e) && abs(a - e) <= relative * (abs(e) + typical)));
  };
  return chunk_sums({actual, expected, relative, typical}, count, {differs});
}

const Kernel& kernel_of(ArrayTool tool, DType type, Device device) {
  struct Entry {
    std::mutex mutex;
    runtime::Lazy<Kernel> kernel;
  };
  // Never destroyed: a driver may be gone by the time that static objects are.
  static auto& entries = *new std::map<std::tuple<ArrayTool, DType, std::string>, Entry>;
  static std::mutex mutex;
  Entry& entry = [&]() -> Entry& {
    const ir::CriticalLock lock(mutex);
    return entries[{tool, type, device.str()}];
  }();
  constexpr std::array schedules = {fill_schedule, survey_schedule, compare_schedule};
  return entry.kernel.get(entry.mutex,
                          [&] { return build(schedules[static_cast<size_t>(tool)](type), device.str()); });
}

ArrayView flat(const ArrayView& array) { return view(array.data, array.dtype, {array.size()}, array.device); }

/// Runs a kernel from chunk_sums, and adds up each of its outputs.
std::vector<double> totals_of(const Kernel& kernel, std::vector<CallArgument> arguments) {
  std::vector<Array> outputs;
  for (const OutputInfo& output : kernel.outputs_for(arguments))
    arguments.emplace_back(outputs.emplace_back(output.shape, f32, arguments[0].array()->device));
  kernel.call(arguments);
  std::vector<double> totals;
  for (const Array& output : outputs) {
    const std::vector<float> sums = output.to_vector<float>();
    totals.push_back(std::accumulate(sums.begin(), sums.end(), 0.0));
  }
  return totals;
}

}  // namespace

void prepare(ArrayTool tool, DType type, Device device) {
  const Array sample({16}, type, device);
  if (tool == ArrayTool::fill) fill(sample.view(), {}, 0);
  if (tool == ArrayTool::survey) survey(sample.view());
  if (tool == ArrayTool::compare) count_differences(sample.view(), sample.view(), 0, 0);
  synchronize(device);
}

void fill(const ArrayView& array, const ValueRange& range, uint64_t seed) {
  const Kernel& kernel = kernel_of(ArrayTool::fill, array.dtype, array.device);
  kernel(static_cast<uint32_t>(seed), range.low, range.high, range.has_both_signs, flat(array));
}

Survey survey(const ArrayView& array) {
  if (!is_float(array.dtype) || array.size() == 0) return {};
  const std::vector<double> totals =
      totals_of(kernel_of(ArrayTool::survey, array.dtype, array.device), {flat(array)});
  const double finite = totals[0], squares = totals[1];
  return {finite / static_cast<double>(array.size()), std::sqrt(squares / std::max(finite, 1.0))};
}

int64_t count_differences(const ArrayView& actual, const ArrayView& expected, double relative,
                          double typical) {
  const Kernel& kernel = kernel_of(ArrayTool::compare, actual.dtype, actual.device);
  return static_cast<int64_t>(totals_of(kernel, {flat(actual), flat(expected), relative, typical})[0]);
}

}  // namespace lanewise::targets
