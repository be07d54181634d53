#include "ir/nest/footprint.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/affine.h"
#include "ir/plan/queries.h"
#include "ir/printer.h"
#include "ir/support/limits.h"

namespace lanewise::ir {
namespace {

/// Wider than any tile that fits a GPU, so it comes of a run-time extent or of data.
constexpr int64_t widest_box = int64_t{1} << 24;

Exprs distinct_indices(const Footprint::Request& request, size_t dimension) {
  Exprs indices;
  ExprSet seen;
  for (const Exprs& access : request.accesses) {
    if (seen.insert(access[dimension]).second) indices.push_back(access[dimension]);
  }
  return indices;
}

Window aligned_window(const Window& window, const Buffer& tensor) {
  const int64_t start = constant_term(window.base);
  int64_t unit = std::gcd<int64_t>(16 / size_of(tensor->dtype), (window.base - start)->congruence.divisor());
  if (tensor->shape.size() > 1) unit = std::gcd(unit, tensor->shape.back()->congruence.divisor());
  if (window.extent < unit) return window;
  const int64_t before = floor_mod(start, unit);
  return {window.base - before, round_up(window.extent + before, unit)};
}

/// The values of an index at each point of its varying loops, the last variable fastest.
struct Enumeration {
  Exprs vars, values;
};

std::optional<Enumeration> enumerate(const Expr& index, const Footprint::Request& request) {
  const std::string& tensor = request.tensor->name;
  if (reads_varying_data(index, request.varies)) {
    throw Refusal(
        fmt::format("{} is read at {}, which depends on data, and registers need constant indices; use "
                    "shared memory",
                    tensor, to_string(index)));
  }
  Enumeration result = {.values = {index}};
  for (const Expr& var : free_variables(index)) {
    if (!request.varies(var)) continue;
    if (var->var->extent->op != Op::Const && var->range.high >= limits::register_tile) {
      throw Refusal(
          fmt::format("{} is read along {}, whose extent is known only at run time, and registers need "
                      "constant indices; split that loop, and attach inside its outer part",
                      tensor, var->var->name));
    }
    if (var->range.high >= limits::unrolled_statements / std::ssize(result.values)) return std::nullopt;
    Exprs values;
    for (const Expr& value : result.values) {
      for (int64_t n = 0; n <= var->range.high; ++n) values.push_back(substitute(value, {{var, n}}));
    }
    result.vars.push_back(var);
    result.values = std::move(values);
  }
  return result;
}

/// `values` as a function of the enumerated loops: affine if it can be, for the printed nest's sake.
Expr as_function(const Exprs& vars, const std::vector<int64_t>& values) {
  Expr selector = 0, guess = values[0];
  size_t stride = values.size();
  for (const Expr& var : vars) {
    stride /= var->range.high + 1;
    selector = selector + var * static_cast<int64_t>(stride);
    if (var->range.high > 0) guess = guess + var * (values[stride] - values[0]);
  }
  for (size_t point = 0; point < values.size(); ++point) {
    const auto value_of = [&](const Expr& var) {
      return static_cast<int64_t>(point) / Affine(selector).coefficient_of(var) % (var->range.high + 1);
    };
    if (evaluate(guess, value_of) != values[point]) return table(selector, {values.begin(), values.end()});
  }
  return guess;
}

bool by_base_then_offset(const Expr& a, const Expr& b) {
  const Expr base_a = a - constant_term(a), base_b = b - constant_term(b);
  return base_a != base_b ? precedes(base_a, base_b) : constant_term(a) < constant_term(b);
}

/// The dimensions that share a varying loop with another.
std::vector<size_t> linked_dimensions(const Footprint::Request& request) {
  std::set<size_t> linked;
  for (const Exprs& access : request.accesses) {
    std::unordered_map<Expr, size_t> first_use;
    for (size_t d = 0; d < access.size(); ++d) {
      for (const Expr& var : free_variables(access[d])) {
        const size_t first = first_use.try_emplace(var, d).first->second;
        if (first != d && request.varies(var)) linked.insert({first, d});
      }
    }
  }
  return {linked.begin(), linked.end()};
}

int64_t whole_extent(const Footprint::Request& request, size_t dimension) {
  const Buffer& tensor = request.tensor;
  if (const auto extent = as_integer(tensor->shape[dimension])) return std::max<int64_t>(*extent, 1);
  throw Refusal(
      fmt::format("the part of {} that is needed there has no constant size along dimension {}, whose "
                  "extent is {}; split the loop that walks it, and attach inside the outer part",
                  tensor->name, dimension, to_string(tensor->shape[dimension])));
}

}  // namespace

Exprs Region::extents() const {
  Exprs result;
  for (const Expr& position : positions) result.push_back(position->var->extent);
  return result;
}

Footprint Footprint::box(const Request& request, bool aligned) {
  Footprint result;
  result.tensor_ = request.tensor->name;
  const Exprs& shape = request.tensor->shape;
  for (size_t d = 0; d < shape.size(); ++d) {
    const Exprs indices = distinct_indices(request, d);
    std::optional<Window> window = window_of(indices[0], request.varies);
    for (const Expr& index : std::span(indices).subspan(1))
      window = hull(window, window_of(index, request.varies));
    const int64_t useful = shape[d]->op == Op::Const ? shape[d]->range.high + 1024 : widest_box;
    if (!window || window->extent > useful || request.whole_dimension == d) {
      result.dimensions_.push_back({.base = 0, .extent = whole_extent(request, d), .may_miss = true});
      continue;
    }
    if (aligned && d + 1 == shape.size()) window = aligned_window(*window, request.tensor);
    result.dimensions_.push_back({.base = window->base, .extent = window->extent});
  }
  return result;
}

std::optional<Footprint> Footprint::entries(const Request& request) {
  Footprint result;
  result.tensor_ = request.tensor->name;
  int64_t size = 1;
  for (size_t d = 0; d < request.tensor->shape.size(); ++d) {
    std::vector<std::pair<Expr, Enumeration>> reached;
    ExprSet distinct;
    for (const Expr& index : distinct_indices(request, d)) {
      std::optional<Enumeration> points = enumerate(index, request);
      if (!points) return std::nullopt;
      distinct.insert(points->values.begin(), points->values.end());
      reached.emplace_back(index, std::move(*points));
    }
    Dimension dimension;
    if (request.whole_dimension == d) {
      if (whole_extent(request, d) > limits::register_tile) return std::nullopt;
      for (int64_t n = 0; n < whole_extent(request, d); ++n) dimension.entries.emplace_back(n);
      if (!std::ranges::all_of(distinct, [](const Expr& index) { return index->op == Op::Const; })) {
        throw Refusal(fmt::format(
            "each thread reads {} at other positions of its recurrence; use shared memory", result.tensor_));
      }
    } else {
      dimension.entries.assign(distinct.begin(), distinct.end());
      std::ranges::sort(dimension.entries, by_base_then_offset);
    }
    dimension.extent = std::ssize(dimension.entries);
    size *= dimension.extent;
    if (size > limits::register_tile) return std::nullopt;

    std::unordered_map<Expr, int64_t> slot_of;  // an index that is missing lies outside the tensor
    for (int64_t slot = 0; slot < dimension.extent; ++slot) slot_of[dimension.entries[slot]] = slot;
    for (const auto& [index, points] : reached) {
      std::vector<int64_t> slots;
      for (const Expr& value : points.values) slots.push_back(slot_of[value]);
      dimension.slots[index] = as_function(points.vars, slots);
    }
    result.dimensions_.push_back(std::move(dimension));
  }
  return result;
}

Expr Footprint::combination_of(std::span<const Expr> indices) const {
  Exprs parts;
  for (const size_t d : joined_) parts.push_back(indices[d]);
  return table(which_, std::move(parts));
}

void Footprint::join_dimensions(const Request& request) {
  joined_ = request.whole_dimension ? std::vector<size_t>{} : linked_dimensions(request);
  if (joined_.empty()) return;
  which_ = loop_variable("which", std::ssize(joined_));
  const Request of_combinations = {
      request.tensor, {}, [&](const Expr& var) { return var != which_ && request.varies(var); }};
  int64_t apart = 1;
  for (const size_t d : joined_) apart *= dimensions_[d].extent;

  Exprs combinations;
  std::unordered_map<Expr, int64_t> slot_of;
  Substitution slots;
  for (const Exprs& access : request.accesses) {
    const std::optional<Enumeration> points = enumerate(combination_of(access), of_combinations);
    if (!points) return joined_.clear();
    std::vector<int64_t> reached;
    for (const Expr& combination : points->values) {
      const auto [entry, is_new] = slot_of.try_emplace(combination, std::ssize(combinations));
      if (is_new) combinations.push_back(combination);
      reached.push_back(entry->second);
    }
    // A schedule may vectorize the loop that fills them.
    if (std::ssize(combinations) >= apart || std::ssize(combinations) > limits::vector_lanes)
      return joined_.clear();
    slots[combination_of(access)] = as_function(points->vars, reached);
  }
  for (int64_t n = 0; n < std::ssize(joined_); ++n)
    dimensions_[joined_[n]] = {.extent = 1, .entries = substitute(combinations, {{which_, n}})};
  dimensions_[joined_.back()].extent = std::ssize(combinations);
  dimensions_[joined_.back()].slots = std::move(slots);
}

Exprs Footprint::shape() const {
  Exprs extents;
  for (const Dimension& dimension : dimensions_) extents.emplace_back(dimension.extent);
  return extents;
}

std::pair<Exprs, Expr> Footprint::locate(std::span<const Expr> indices) const {
  Exprs slots;
  Expr present = boolean(true);
  for (size_t d = 0; d < indices.size(); ++d) {
    const Dimension& dimension = dimensions_[d];
    if (std::ranges::count(joined_, d) > 0) {
      slots.push_back(d == joined_.back() ? dimension.slots.at(combination_of(indices)) : Expr(0));
      continue;
    }
    if (!dimension.base.defined()) {
      slots.push_back(dimension.slots.at(indices[d]));
      continue;
    }
    const Expr offset = indices[d] - dimension.base;
    slots.push_back(dimension.fresh.empty() ? offset : (offset + dimension.rotation) % dimension.extent);
    if (dimension.may_miss) present = present && le(0, offset) && lt(offset, dimension.extent);
  }
  return {slots, present};
}

Region Footprint::fresh() const {
  Region region;
  for (const Dimension& dimension : dimensions_) {
    const bool slides = !dimension.fresh.empty();
    const int64_t count = slides ? std::ssize(dimension.fresh) : dimension.extent;
    const Expr position = loop_variable(fmt::format("c{}", region.positions.size()), count);
    const Expr slot = slides       ? table(position, {dimension.fresh.begin(), dimension.fresh.end()})
                      : count == 1 ? Expr(0)
                                   : position;
    region.positions.push_back(position);
    if (dimension.base.defined()) {
      region.indices.push_back(dimension.base + slot);
      region.slots.push_back(slides ? (slot + dimension.rotation) % dimension.extent : slot);
    } else {
      region.indices.push_back(table(slot, dimension.entries));
      region.slots.push_back(slot);
    }
  }
  for (const size_t d : joined_)
    region.indices[d] = table(region.slots[joined_.back()], dimensions_[d].entries);
  return region;
}

int64_t Footprint::slide(const Expr& var) {
  Dimension* moving = nullptr;
  int64_t step = 0;
  for (Dimension& dimension : dimensions_) {
    const Exprs starts = dimension.base.defined() ? Exprs{dimension.base} : dimension.entries;
    if (std::ranges::none_of(starts, [&](const Expr& start) { return uses(start, var); })) continue;
    step = Affine(starts[0]).coefficient_of(var);
    const auto is_uneven = [&](const Expr& start) { return uses(start - var * step, var); };
    if (moving != nullptr || std::ranges::any_of(starts, is_uneven)) {
      throw Refusal(
          fmt::format("to slide, the part of {} that is read must move along one dimension, by the same "
                      "step on each trip of {}",
                      tensor_, var->var->name));
    }
    moving = &dimension;
  }
  if (moving == nullptr) return 0;
  return moving->base.defined() ? slide_box(*moving, var, step) : slide_entries(*moving, step);
}

int64_t Footprint::slide_box(Dimension& dimension, const Expr& var, int64_t step) {
  const int64_t count = std::abs(step);
  if (count >= dimension.extent) return 0;
  dimension.fresh.resize(count);
  std::iota(dimension.fresh.begin(), dimension.fresh.end(), step > 0 ? dimension.extent - count : 0);
  dimension.rotation = var * step;
  return (dimension.extent - 1) / count;
}

int64_t Footprint::slide_entries(Dimension& dimension, int64_t step) {
  std::vector<int64_t> age(dimension.extent);  // trips since the entry was computed
  // The entries are in rising order, so this meets each source before the entry that takes it over.
  for (int64_t n = 0; n < dimension.extent; ++n) {
    const int64_t slot = step > 0 ? dimension.extent - 1 - n : n;
    const int64_t from =
        std::ranges::find(dimension.entries, dimension.entries[slot] + step) - dimension.entries.begin();
    if (from == dimension.extent) {
      dimension.fresh.push_back(slot);
    } else {
      dimension.kept.emplace_back(slot, from);
      age[slot] = age[from] + 1;
    }
  }
  std::ranges::sort(dimension.fresh);
  std::ranges::reverse(dimension.kept);
  return std::ranges::max(age);
}

Stmt Footprint::carry(const Buffer& tile, const std::function<Exprs(Exprs)>& arrange) const {
  // Where the step does not divide a ring, a slot passes from thread to thread, maybe with no read between.
  const auto changes_hands = [](const Dimension& d) {
    return d.base.defined() && !d.fresh.empty() && d.extent % std::ssize(d.fresh) != 0;
  };
  if (tile->space == shared)
    return std::ranges::any_of(dimensions_, changes_hands) ? make(Barrier{}) : block({});
  const auto moving = std::ranges::find_if(dimensions_, [](const Dimension& d) { return !d.kept.empty(); });
  if (moving == dimensions_.end()) return block({});
  Exprs positions = fresh().positions, destinations, sources;
  for (const auto& [to, from] : moving->kept) {
    destinations.emplace_back(to);
    sources.emplace_back(from);
  }
  const auto d = moving - dimensions_.begin();
  positions[d] = loop_variable("kept", std::ssize(sources));
  Exprs to = positions, from = positions;
  to[d] = table(positions[d], destinations);
  from[d] = table(positions[d], sources);
  return unrolled_loops(positions, make(Store{tile, arrange(to), load(tile, arrange(from))}));
}

Stmt unrolled_loops(const Exprs& positions, Stmt body) {
  for (auto position = positions.rbegin(); position != positions.rend(); ++position) {
    const Expr& extent = (*position)->var->extent;
    body = extent == Expr(1) ? substitute(body, {{*position, 0}})
                             : make(For{*position, extent, body, LoopKind::unrolled});
  }
  return body;
}

}  // namespace lanewise::ir
