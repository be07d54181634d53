#include "dsl/schedule/primitive_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "ir/support/error.h"

namespace lanewise::dsl {
namespace {

using Step = Trace::Step;

[[noreturn]] void refuse_word(const Step& step) {
  throw ScheduleError(fmt::format("{} does not take {:?}", step.primitive, step.word));
}

/// The value among the first `count` whose name is the step's word.
template <class Enum>
Enum named(const Step& step, int count) {
  for (int n = 0; n < count; ++n) {
    if (name_of(static_cast<Enum>(n)) == step.word) return static_cast<Enum>(n);
  }
  refuse_word(step);
}

SharedLayout layout_of(const Step& step) {
  if (step.word == "padded") return padded(step.layout_elements);
  if (step.word == "swizzled") return swizzled(step.layout_elements);
  if (step.word == "plain") return plain;
  if (!step.word.empty()) refuse_word(step);
  return {};
}

std::vector<int> small_numbers(const Step& step) {
  std::vector<int> numbers;
  for (const int64_t number : step.numbers) {
    if (!std::in_range<int>(number))
      throw ScheduleError(fmt::format("{} does not take {}", step.primitive, number));
    numbers.push_back(static_cast<int>(number));
  }
  return numbers;
}

int only_number(const Step& step) {
  if (step.numbers.size() != 1)
    throw ScheduleError(fmt::format("{} takes one number, not {}", step.primitive, step.numbers.size()));
  return small_numbers(step)[0];
}

std::optional<Space> scope_of(const Step& step) {
  return step.word.empty() ? std::nullopt : std::optional(named<Space>(step, 3));
}

std::string factors_text(const Step& step) {
  std::vector<std::string> factors;
  for (const int64_t factor : step.numbers) factors.push_back(factor < 0 ? "None" : std::to_string(factor));
  return factors.size() == 2 && step.numbers[0] < 0 ? ", " + factors[1]
                                                    : fmt::format(", [{}]", fmt::join(factors, ", "));
}

std::string number_text(const Step& step) { return fmt::format(", {}", fmt::join(step.numbers, "")); }

std::string slide_text(const Step& step) { return step.slide ? ", slide=True" : ""; }

std::string scope_text(const Step& step) {
  return (step.word.empty() ? "" : ", scope=lw." + step.word) + slide_text(step);
}

std::string shared_tile_text(const Step& step) {
  std::string text =
      step.numbers.size() > 1 ? fmt::format(", order=({})", fmt::join(step.numbers, ", ")) : "";
  if (step.word == "plain") text += ", layout=\"plain\"";
  if (step.word == "padded" || step.word == "swizzled")
    text += fmt::format(", layout=lw.{}({})", step.word, step.layout_elements);
  return text + slide_text(step);
}

using Call = const ReplayedStep&;

constexpr Primitive primitives[] = {
    {"split", 0, 1, [](Call c) { c.s.split(c.on_loops[0], c.numbers); }, factors_text},
    {"fuse", 0, Primitive::any_count, [](Call c) { c.s.fuse(c.on_loops); }},
    {"reorder", 0, Primitive::any_count, [](Call c) { c.s.reorder(c.on_loops); }},
    {"reverse", 0, 1, [](Call c) { c.s.reverse(c.on_loops[0]); }},
    {"rebase", 0, 1, [](Call c) { c.s.rebase(c.on_loops[0]); }},
    {"unroll", 0, 1, [](Call c) { c.s.unroll(c.on_loops[0]); }},
    {"vectorize", 0, 1, [](Call c) { c.s.vectorize(c.on_loops[0]); }},
    {"bind_thread", 0, 1, [](Call c) { c.s.bind_thread(c.on_loops[0], named<ThreadAxis>(c, 9)); },
     [](const Step& step) { return ", lw." + step.word; }},
    {"persistent", 0, 1, [](Call c) { c.s.persistent(c.on_loops[0], {only_number(c)}); },
     [](const Step& step) {
       return step.numbers == std::vector<int64_t>{1}
                  ? ""
                  : fmt::format(", cluster={}", fmt::join(step.numbers, ""));
     }},
    {"tensorize", 0, 1, [](Call c) { c.s.tensorize(c.on_loops[0], {named<Precision>(c, 3)}); },
     [](const Step& step) { return step.word == "exact" ? "" : fmt::format(", precision={:?}", step.word); }},
    {"pipeline", 0, 1, [](Call c) { c.s.pipeline(c.on_loops[0], only_number(c)); }, number_text},
    {"cache_shared", 1, 1,
     [](Call c) {
       c.s.cache_shared(c.on_tensors[0], c.on_loops[0], {small_numbers(c), layout_of(c), c.slide});
     },
     shared_tile_text},
    {"cache_local", 1, 1, [](Call c) { c.s.cache_local(c.on_tensors[0], c.on_loops[0], {c.slide}); },
     slide_text},
    {"cache_write", 1, 1,
     [](Call c) { c.s.cache_write(c.on_tensors[0], c.on_loops[0], {scope_of(c).value_or(local)}); },
     scope_text},
    {"compute_at", 1, 1,
     [](Call c) { c.s.compute_at(c.on_tensors[0], c.on_loops[0], {scope_of(c), c.slide}); }, scope_text},
    {"compute_with", 1, 1, [](Call c) { c.s.compute_with(c.on_tensors[0], c.on_loops[0]); }},
    {"overlap", 1, 0, [](Call c) { c.s.overlap(c.on_tensors[0]); }},
    {"clone_in", 2, 0, [](Call c) { c.s.clone_in(c.on_tensors[0], c.on_tensors[1]); }},
    {"compute_inline", 1, 0, [](Call c) { c.s.compute_inline(c.on_tensors[0]); }},
    {"reverse_compute_at", 1, 1, [](Call c) { c.s.reverse_compute_at(c.on_tensors[0], c.on_loops[0]); }},
    {"reverse_compute_inline", 1, 0, [](Call c) { c.s.reverse_compute_inline(c.on_tensors[0]); }},
    {"extract_reduction", 1, 0, [](Call c) { c.s.extract_reduction(c.on_tensors[0], only_number(c)); },
     number_text},
    {"unroll_steps", 1, 0, [](Call c) { c.s.unroll_steps(c.on_tensors[0], only_number(c)); }, number_text},
    {"balance", 0, 1, [](Call c) { c.s.balance(c.on_loops[0], only_number(c)); }, number_text},
    {"group_rows", 0, 1, [](Call c) { c.s.group_rows(c.on_loops[0], only_number(c)); }, number_text},
    {"split_dimension", 0, 1, [](Call c) { c.s.split_dimension(c.on_loops[0], only_number(c)); },
     number_text},
    {"compress", 0, 1, [](Call c) { c.s.compress(c.on_loops[0]); }},
    {"inline_reduction", 1, 0, [](Call c) { c.s.inline_reduction(c.on_tensors[0]); }},
    {"fuse_sums", 1, 0, [](Call c) { c.s.fuse_sums(c.on_tensors[0]); }},
    {"compute_root", 1, 0, [](Call c) { c.s.compute_root(c.on_tensors[0]); }},
    {"reindex", 1, Primitive::any_count, [](Call c) { c.s.reindex(c.on_tensors[0], c.on_loops); }},
    {"rfactor", 1, 1, [](Call c) { c.s.rfactor(c.on_loops[0]); }},
};

}  // namespace

const Primitive* primitive_of(const Step& step) {
  const auto* found = std::ranges::find(primitives, step.primitive, &Primitive::name);
  const bool fits = found != std::end(primitives) && found->tensors == std::ssize(step.tensors) &&
                    (found->loops == Primitive::any_count || found->loops == std::ssize(step.loops));
  return fits ? found : nullptr;
}

}  // namespace lanewise::dsl
