#include "tests/fuzz/online/operands.h"

#include <cmath>

#include "tests/fuzz/oracle/evaluate.h"
#include "tests/fuzz/oracle/numbers.h"
#include "tests/fuzz/problems/chain.h"

namespace lanewise::fuzz {

OnlineOperands::OnlineOperands(Random& random, Problem& problem, int most_keys, int batch)
    : random_(random), problem_(problem) {
  type = random.one_of({f16, f16, bf16, bf16, bf16, bf16, f32, f32, f64});
  total = type == f64 ? f64 : f32;
  problem.uses_f64 = type == f64;
  problem.flavour = random.one_of({Flavour::whole, Flavour::inexact});
  if (type == f32 && random.percent(50)) problem.precision = Precision::split;

  const int unit = random.one_of({1, 1, 8, 16, 32});
  const auto length = [&](int most) {
    return std::min(ir::round_up(random.between(1, most), unit), int64_t{most});
  };
  const bool decodes = random.percent(15);
  group = random.percent(decodes ? 60 : 12) ? random.one_of({2, 2, decodes ? 4 : 3}) : 1;
  heads = batch * group * random.one_of({1, 1, 1, group > 1 && !decodes ? 1 : 2});
  const int most_rows = random.percent(25) && at_the_call(heads) == 1 ? most_keys : most_keys / 2;
  rows = extent("m", decodes ? random.one_of({1, 1, 3}) : length(most_rows));
  keys = !decodes && random.percent(40) ? rows : extent("n", length(decodes ? 3 * most_keys : most_keys));
}

Term OnlineOperands::extent(const std::string& name, int64_t value) {
  if (!random_.percent(20)) return value;
  problem_.sizes[name] = random_.percent(3) ? 0 : value;
  return size(name, problem_.sizes[name]);
}

Data OnlineOperands::spiked(Data data, int64_t count, const std::vector<double>& spikes) {
  if (!has_spikes_ || random_.percent(35)) return data;
  const int64_t period = count / random_.one_of({1, 2, 4}) + 2;
  return [=, seed = random_.bits()](int64_t position) {
    Random own(seed + position);
    return own.below(period) == 0 ? ir::Scalar{.real = own.one_of(spikes)} : data(position);
  };
}

Source OnlineOperands::integers(const Terms& shape, Data data) {
  return problem_.computes.input(shape, random_.one_of({i32, i32, i64}), std::move(data));
}

Element OnlineOperands::operand(const Term& length, const Term& width, int sharers, int page) {
  const Term count = heads / sharers, pages = (length + (page - 1)) / std::max(page, 1);
  const bool is_turned = page == 0 && random_.percent(15);
  const auto stored = [=, has_heads_inside = has_heads_inside_](Terms at) {
    if (has_heads_inside || is_turned) std::swap(at[1], at[is_turned ? 2 : 0]);
    return at;
  };
  const Terms shape = stored({count, page > 0 ? pages * page : length, width});
  Data data = spiked(draw_data(random_, problem_.flavour, type), count_of(shape), {NAN, INFINITY, -INFINITY});
  if (has_spikes_ && random_.percent(15)) {  // as the unused end of a cache
    data = [data, used = count_of(shape) * 3 / 4](int64_t n) {
      return n < used ? data(n) : ir::Scalar{.real = NAN};
    };
  }
  const Source source = problem_.computes.input(shape, type, data);
  std::optional<Source> table;
  if (page > 0) table = integers({pages}, draw_from(random_, {0, 1, 2, 3, 4, 5}));
  return [=, total = total](const Terms& at) {
    const Term row =
        table ? clamp(cast(table->at({at[1] / page}), i64), 0, pages - 1) * page + at[1] % page : at[1];
    return cast(source.at(stored({at[0] / sharers, row, at[2]})), total);
  };
}

Element OnlineOperands::of_keys(const Term& width) {
  return operand(keys, width, group,
                 keys->is_literal && random_.percent(6) ? random_.one_of({16, 32, 5}) : 0);
}

Element OnlineOperands::plain(const Terms& shape) {
  const Source source = problem_.computes.input(shape, total, draw_data(random_, problem_.flavour, total));
  return [=](const Terms& at) { return source.at(at); };
}

Element OnlineOperands::bias(const Terms& shape, bool may_be_huge) {
  const double huge = may_be_huge ? format_of(total).greatest : 64;
  Data data = draw_data(random_, problem_.flavour, total);
  if (random_.percent(60)) {  // runs of one low value, which may fill a tile or a row
    const int run = random_.one_of({1, 7, 40, 300});
    const double low = random_.one_of<double>({-INFINITY, -INFINITY, -huge, -200});
    data = [=, seed = random_.bits()](int64_t n) {
      return Random(seed + n / run).percent(50) ? ir::Scalar{.real = low} : data(n);
    };
  }
  const Source source = problem_.computes.input(
      shape, total, spiked(data, count_of(shape) / 4, {NAN, INFINITY, -INFINITY, huge, -huge, 200}));
  return [=](const Terms& at) { return source.at(at); };
}

Element OnlineOperands::draw_condition() {
  const int shift = random_.one_of({0, 0, 0, 1, -1, -20, 35}), span = random_.one_of({1, 8, 16, 33, 64});
  const auto kind = [&](const char* name, const Element& condition) {
    problem_.kinds.push_back(std::string(name) + " mask");
    return condition;
  };
  switch (random_.below(12)) {
    case 0:
      return kind("upper", [=](const Terms& at) { return at[2] >= at[1] + shift; });
    case 1:
      return kind("window", [=](const Terms& at) { return at[2] <= at[1] + shift && at[1] - at[2] < span; });
    case 2:
      return kind("causal", [ahead = keys - rows](const Terms& at) { return at[2] <= at[1] + ahead; });
    case 3: {
      const bool is_sorted = random_.percent(70);
      const Source document = integers({maximum(rows, keys)}, [=, seed = random_.bits()](int64_t n) {
        return ir::Scalar{.integer = is_sorted ? n / span : Random(seed + n / span).below(3)};
      });
      return kind("document",
                  [=](const Terms& at) { return equal(document.at({at[1]}), document.at({at[2]})); });
    }
    case 4:
    case 5: {
      const int along = random_.below(2), most = static_cast<int>(at_the_call(keys));
      const Source limit =
          integers({along == 0 ? heads : rows},
                   draw_from(random_, {-1, 0, 1, span, most / 2, most * 2 / 3, most, most + 9}));
      const bool is_start = random_.percent(25);
      return kind("length", [=](const Terms& at) {
        return is_start ? at[2] >= limit.at({at[along]}) : at[2] < limit.at({at[along]});
      });
    }
    case 6: {
      const Source blocks = integers({rows / span + 1, keys / span + 1}, draw_from(random_, {0, 1}));
      return kind("block", [=](const Terms& at) { return blocks.at({at[1] / span, at[2] / span}) > 0; });
    }
    case 7:
      if (random_.percent(50))
        return kind("strided", [=](const Terms& at) { return (at[1] + at[2]) % 3 > 0; });
      return kind("chunk", [=](const Terms& at) { return equal(at[2] / span, at[1] / span); });
    case 8: {
      const int along = random_.one_of({1, 2, 2});
      const Source is_used = integers({along == 1 ? rows : keys}, draw_from(random_, {0, 1, 1}));
      return kind("padding", [=](const Terms& at) { return is_used.at({at[along]}) > 0; });
    }
    default:
      return kind("causal", [=](const Terms& at) { return at[2] <= at[1] + shift; });
  }
}

std::optional<Element> OnlineOperands::draw_mask() {
  if (random_.percent(22)) return std::nullopt;
  Element first = draw_condition();
  if (random_.percent(70)) return first;
  const Element second = draw_condition();
  return [=, op = random_.one_of({Op::And, Op::And, Op::Or})](const Terms& at) {
    return binary(op, first(at), second(at));
  };
}

}  // namespace lanewise::fuzz
