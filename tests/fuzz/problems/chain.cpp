#include "tests/fuzz/problems/chain.h"

#include <algorithm>
#include <bit>

#include "tests/fuzz/oracle/evaluate.h"

namespace lanewise::fuzz {
namespace {

/// A float made of literals and an index. It is written with no type, and takes that of the data that it
/// meets.
Term widthless(const Term& index, DType type) {
  Term::Node node = *unary(Op::Sqrt, fuzz::cast(0.12, type) * cast(index, type) + 0.1).get();
  node.expr = lanewise::sqrt(0.12 * index->expr + 0.1);
  return Term(std::move(node));
}

}  // namespace

int64_t count_of(const Terms& shape) {
  int64_t count = 1;
  for (const int64_t extent : at_the_call(shape)) count *= std::max<int64_t>(extent, 1);
  return count;
}

bool is_same_shape(const Terms& a, const Terms& b) {
  const auto node = [](const Term& extent) { return extent->expr.node(); };
  return std::ranges::equal(a, b, {}, node, node);
}

Schedule Problem::schedule() const {
  Arguments declared;
  for (const Source& argument : arguments) declared.push_back(argument.declared);
  return Schedule(declared, options);
}

Chain::Chain(Random& random, Scale scale) : random_(random), scale_(scale) {
  using enum Flavour;
  problem_.flavour =
      random_.one_of({whole, whole, whole, inexact, inexact, inexact, spiked, extreme, tiny, huge});
  run_time_percent_ = random_.one_of({0, 0, 50, 100});
  draw_type();
}

DType Chain::used(DType type) {
  problem_.uses_f64 |= type == f64;
  return type;
}

void Chain::draw_type() {
  type_ =
      used(random_.percent(45) ? f32
                               : random_.one_of({f16, bf16, f64, f64, i8, i16, i32, i64, u8, u16, u32, u64}));
}

Term Chain::size_or_number(int64_t value) {
  if (!random_.percent(run_time_percent_)) return value;
  const std::string name = "n" + std::to_string(problem_.sizes.size());
  problem_.sizes[name] = value;
  return size(name, value);
}

Term Chain::dimension(int largest) {
  if (is_large()) largest = static_cast<int>(std::bit_ceil<unsigned>(largest * largest));
  int value = random_.between(1, random_.percent(20) ? std::min(largest, 7) : largest);
  if (random_.percent(45)) {
    value = is_large() ? largest >> random_.below(5) : random_.one_of({4, 8, 16, 24, 32, 128});
    value = std::max(1, std::min(value, largest / 4 * 4));
  }
  if (random_.percent(4)) value = random_.below(2);
  Term extent = size_or_number(value);
  if (extent->is_literal || !random_.percent(25)) return extent;
  input({extent}, u8);  // gives the size, which a formula of it may not
  note("derived dimension");
  return part_of(extent);
}

Term Chain::part_of(const Term& extent) {
  const int64_t value = at_the_call(extent);
  // Mostly a little above the extent, so that the loop has fewer trips than its bound.
  const int64_t bound =
      value <= 32 && random_.percent(65) ? value + random_.between(1, 4) : random_.one_of({2, 4, 4, 8, 16});
  switch (random_.below(10)) {
    case 0:
      return value > 0 ? extent - 1 : extent;
    case 1:
      return (extent + 1) / 2;
    case 2:
      return extent / 4 * 4;
    case 3:
      return extent % bound;
    case 4:
      return clamp(extent - 2, 0, bound);
    case 5:
      return extent - extent / 3;
    default:
      return minimum(extent, bound);
  }
}

Axis Chain::axis(const Term& extent) { return fuzz::axis(extent, "r" + std::to_string(axes_++)); }

Source Chain::input(const Terms& shape) {
  return input(shape,
               random_.percent(88) ? type_ : random_.one_of({bool_, f16, bf16, f32, i8, u8, i32, f64}));
}

Source Chain::input(const Terms& shape, DType type) {
  return problem_.computes.input(shape, used(type), draw_data(random_, problem_.flavour, type));
}

Source Chain::integers(const Terms& shape, std::vector<int> choices) {
  const DType type = random_.one_of({i32, i32, i64});
  return problem_.computes.input(shape, type, draw_from(random_, std::move(choices)));
}

Term Chain::read_near(const Source& source, const Terms& at, int along, const Term& position, bool clamps) {
  const Term& extent = source.shape[along];
  if (clamps && at_the_call(extent) > 0) return read(source, with(at, along, clamp(position, 0, extent - 1)));
  const Term inside = read(source, with(at, along, position));
  return select(position >= 0 && position < extent, inside, random_.percent(40) ? 0 : math().literal());
}

Term Chain::operand(const Terms& shape, const Terms& at) {
  const int choice = random_.below(10);
  if (choice == 0 || at.empty()) {
    const DType type = is_storage_float(type_) ? f32 : type_;
    return problem_.computes.scalar(type, draw_data(random_, problem_.flavour, type)(0));
  }
  const int along = random_.below(at.size());
  if (choice == 1) return math().convert(cast((at[along] - 3 * at.back()) % 7, i32));
  if (choice <= 4) return read(input({shape[along]}), {at[along]});
  for (const Source& earlier : random_.shuffled(stages_)) {
    if (choice <= 7 && is_same_shape(earlier.shape, shape)) return read(earlier, at);
  }
  return read(input(shape), at);
}

Term Chain::mix(const Term& x, const Terms& shape, const Terms& at) {
  if (random_.percent(45)) return math().unary(x);
  if (is_float(x->type) && problem_.flavour != Flavour::whole && !at.empty() && !at.back()->is_literal &&
      random_.percent(8)) {
    note("widthless float");
    return x * widthless(at.back(), x->type);
  }
  const Term other = operand(shape, at);
  return math().binary(x, other);
}

Source Chain::define(const std::string& kind, const Terms& shape, const Element& element) {
  note(kind);
  return stages_.emplace_back(problem_.computes.compute(shape, [&](const Terms& at) {
    Term value = element(at);
    while (random_.percent(30)) value = mix(value, shape, at);
    return random_.percent(3) ? value > 1 : cast(value, type_);
  }));
}

void Chain::define_recurrence(const Terms& shape, RecurrenceOptions order,
                              const std::function<Term(const Source&, const Terms&)>& element) {
  note("recurrence");
  stages_.push_back(problem_.computes.recurrence(
      shape, type_, order,
      [&](const Source& self, const Terms& at) { return cast(element(self, at), type_); }));
}

Problem Chain::finish() {
  for (const Source& source : problem_.computes.sources()) {
    if (source.data || source.id == stages_.back().id || random_.percent(12))
      problem_.arguments.push_back(source);
  }
  if (random_.percent(40)) try_in_place();
  return problem_;
}

void Chain::try_in_place() {
  const Source &first = stages_.front(), &last = stages_.back();
  if (!is_same_shape(first.shape, last.shape) || first.type != last.type) return;
  problem_.options = {.in_place = {{last.tensor(), first.tensor()}}};
  note("in place");
}

}  // namespace lanewise::fuzz
