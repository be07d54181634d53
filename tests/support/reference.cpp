#include "tests/support/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::testing {
namespace {

using namespace ir;

struct Contents {
  std::vector<int64_t> shape;
  Elements elements;
};

/// An expression, with its latest value. That stays good until one of its variables changes.
struct Node {
  Expr expr;
  std::vector<Node*> args, variables;
  const Contents* tensor = nullptr;
  Scalar value;
  int64_t time = 0;
};
using Nodes = std::vector<Node*>;

struct Sweep {
  Node* index = nullptr;
  int64_t extent = 0;
  bool reversed = false;
};

/// A reducer at work on `terms`, over `axes`.
struct Fold {
  Nodes axes, extents, terms, left, right, combined, identity;
  std::map<std::vector<int64_t>, Scalar> known;  // its results so far, by the indices that it depends on
};

bool is_small_and_coarse(double x) {
  return !std::isfinite(x) || (std::abs(x) < 0x1p20 && std::floor(x * 8) == x * 8);
}

class Evaluator {
 public:
  void set(const Expr& var, Scalar value) { set(*node(var), value); }

  Contents& allocate(const Buffer& buffer) {
    Contents& contents = tensors_[buffer];
    int64_t count = 1;
    contents.shape.clear();
    for (const Expr& extent : buffer->shape) {
      count *= contents.shape.emplace_back(std::max<int64_t>(value(*node(extent)).integer, 0));
    }
    contents.elements.resize(count);
    return contents;
  }

  /// Defines `buffer`, and before it all that it reads.
  void define(const Buffer& buffer) {
    for (const Buffer& compute : undefined_sources(buffer)) {
      if (defined_.contains(compute)) continue;
      if (compute->definition->repetition) repeat(*compute->definition->repetition);
      evaluate(compute);
    }
  }

  [[nodiscard]] const Elements& elements(const Buffer& buffer) const { return tensors_.at(buffer).elements; }
  [[nodiscard]] bool exact() const { return exact_; }

 private:
  /// In the order in which they were made, without those inside a repetition that is still to run.
  std::vector<Buffer> undefined_sources(const Buffer& buffer) const {
    std::map<uint64_t, Buffer> found;
    for (std::vector<Buffer> pending = {buffer}; !pending.empty();) {
      const Buffer next = std::move(pending.back());
      pending.pop_back();
      if (!next->definition || defined_.contains(next) || !found.emplace(next->serial, next).second) continue;
      if (!next->definition->repetition)
        std::ranges::copy(sources_of(*next->definition), std::back_inserter(pending));
    }
    std::vector<Buffer> computes;
    for (const auto& [serial, compute] : found) computes.push_back(compute);
    return computes;
  }

  void repeat(const Repetition& repetition) {
    const auto forget = [&](bool states_too) {
      std::erase_if(defined_, [&](const Buffer& compute) {
        return std::ranges::count(compute->definition->open_steps, repetition.step) > 0 &&
               (states_too || compute->definition->state_of != repetition.step);
      });
    };
    forget(true);
    for (const Buffer& state : repetition.states) define(state);
    for (int64_t step = 0, steps = value(*node(repetition.steps)).integer; step < steps; ++step) {
      set(repetition.step, {step});
      for (const Buffer& next : repetition.nexts) define(next);
      for (size_t n = 0; n < repetition.states.size(); ++n)
        tensors_.at(repetition.states[n]).elements = tensors_.at(repetition.nexts[n]).elements;
      forget(false);
    }
  }

  std::vector<Sweep> sweeps_of(const Exprs& axes, int ordered_axis = -1, bool reversed = false) {
    std::vector<Sweep> sweeps;
    for (int d = 0; d < std::ssize(axes); ++d) {
      sweeps.insert(
          d == ordered_axis ? sweeps.begin() : sweeps.end(),
          {node(axes[d]), value(*node(axes[d]->var->extent)).integer, d == ordered_axis && reversed});
    }
    return sweeps;
  }

  void evaluate(const Buffer& buffer) {
    const Definition& definition = *buffer->definition;
    defined_.insert(buffer);
    epoch_ = ++now_;
    for (auto& [reduction, fold] : folds_) fold.known.clear();
    if (definition.scatter) return scatter(buffer);
    std::vector<Sweep> sweeps = sweeps_of(definition.axes, definition.ordered_axis, definition.reversed);
    if (definition.scan) return scan(buffer, sweeps);
    // A recurrence reads itself under other names.
    const std::vector<Buffer> targets = definition.selves.empty() ? std::vector{buffer} : definition.selves;
    std::vector<Contents*> contents;
    for (const Buffer& target : targets) contents.push_back(&allocate(target));
    const Nodes indices = nodes(definition.axes),
                elements = nodes(definition.selves.empty() ? Exprs{definition.values[buffer->member]}
                                                           : definition.values);
    for_each_point(sweeps, [&] {
      for (size_t n = 0; n < targets.size(); ++n)
        contents[n]->elements[offset(*contents[n], indices, buffer)] = value(*elements[n]);
    });
    if (!definition.selves.empty()) tensors_[buffer] = *contents[buffer->member];
  }

  void scan(const Buffer& buffer, std::span<const Sweep> sweeps) {
    const Definition& definition = *buffer->definition;
    Contents& contents = allocate(buffer);
    const Nodes indices = nodes(definition.axes);
    const Fold fold = fold_of({definition.scan, definition.values});
    Elements totals, terms(fold.terms.size());
    for_each_point(sweeps.subspan(1), [&] {
      totals.clear();
      for (Node* identity : fold.identity) totals.push_back(value(*identity));
      for_each_point(sweeps.first(1), [&] {
        accumulate(fold, 0, totals, terms);
        contents.elements[offset(contents, indices, buffer)] = totals[buffer->member];
      });
    });
  }

  void scatter(const Buffer& buffer) {
    const Definition& definition = *buffer->definition;
    const Scatter& writes = *definition.scatter;
    Contents& contents = allocate(buffer);
    const auto element = [&](const Exprs& place) -> Scalar& {
      return contents.elements[offset(contents, nodes(place), buffer)];
    };
    if (writes.initial.defined())
      for_each_point(sweeps_of(writes.positions),
                     [&] { element(writes.positions) = value(*node(writes.initial)); });
    for_each_point(sweeps_of(definition.axes), [&] {
      if (value(*node(writes.mask)).integer == 0) return;
      Scalar& place = element(definition.indices);
      const Scalar given = value(*node(definition.values[buffer->member]));
      place = writes.atomic ? apply(*writes.atomic, buffer->dtype, buffer->dtype, std::array{place, given})
                            : given;
    });
  }

  Nodes nodes(const Exprs& list) {
    Nodes result;
    for (const Expr& e : list) result.push_back(node(e));
    return result;
  }

  Fold fold_of(const Reduction& reduction) {
    const Reducer& reducer = *reduction.reducer;
    return {nodes(reduction.axes), nodes(reduction.extents), nodes(reduction.values), nodes(reducer.left),
            nodes(reducer.right),  nodes(reducer.combined),  nodes(reducer.identity)};
  }

  Node* node(const Expr& e) {
    if (const auto found = nodes_.find(e); found != nodes_.end()) return &found->second;
    Node fresh = {.expr = e, .args = nodes(e->args), .value = e->value};
    for (const Node* arg : fresh.args) {
      for (Node* var : arg->variables) {
        if (std::ranges::count(fresh.variables, var) == 0) fresh.variables.push_back(var);
      }
    }
    if (e->op == Op::Load) fresh.tensor = &tensors_.at(e->buffer);
    if (e->op == Op::Reduce) {
      const Fold& fold = folds_[e] = fold_of(reduction_of(e));
      for (Node* axis : fold.axes) std::erase(fresh.variables, axis);
    }
    Node* added = &(nodes_[e] = std::move(fresh));
    if (e->op == Op::Var) added->variables = {added};
    return added;
  }

  void set(Node& var, Scalar value) {
    var.value = value;
    var.time = ++now_;
  }

  template <class Visit>
  void for_each_point(std::span<const Sweep> sweeps, const Visit& visit) {
    if (sweeps.empty()) return visit();
    const auto [index, extent, reversed] = sweeps.front();
    for (int64_t n = 0; n < extent; ++n) {
      set(*index, {reversed ? extent - 1 - n : n});
      for_each_point(sweeps.subspan(1), visit);
    }
  }

  void accumulate(const Fold& fold, size_t depth, Elements& totals, Elements& terms) {
    if (depth < fold.axes.size()) {
      // An enclosing reduction may run over the same axis.
      const Scalar outer = fold.axes[depth]->value;
      for (int64_t n = 0, extent = value(*fold.extents[depth]).integer; n < extent; ++n) {
        set(*fold.axes[depth], {n});
        accumulate(fold, depth + 1, totals, terms);
      }
      return set(*fold.axes[depth], outer);
    }
    for (size_t n = 0; n < terms.size(); ++n) terms[n] = value(*fold.terms[n]);
    for (size_t n = 0; n < terms.size(); ++n) {
      set(*fold.left[n], totals[n]);
      set(*fold.right[n], terms[n]);
    }
    for (size_t n = 0; n < terms.size(); ++n) totals[n] = value(*fold.combined[n]);
  }

  Scalar reduce(const Node& reduction) {
    Fold& fold = folds_.at(reduction.expr);
    std::vector<int64_t> place;
    for (const Node* var : reduction.variables) place.push_back(var->value.integer);
    const auto [entry, is_new] = fold.known.try_emplace(std::move(place));
    if (!is_new) return entry->second;
    Elements totals, terms(fold.terms.size());
    for (Node* identity : fold.identity) totals.push_back(value(*identity));
    accumulate(fold, 0, totals, terms);
    return entry->second = totals[reduction.expr->value.integer];
  }

  int64_t offset(const Contents& contents, const Nodes& indices, const Buffer& buffer) {
    int64_t flat = 0;
    for (size_t d = 0; d < contents.shape.size(); ++d) {
      const int64_t index = value(*indices[d]).integer;
      if (index < 0 || index >= contents.shape[d])
        internal_error("the definition goes outside " + buffer->name + " at " + to_string(indices[d]->expr));
      flat = flat * contents.shape[d] + index;
    }
    return flat;
  }

  Scalar value(Node& node) {
    if (node.args.empty()) return node.value;
    bool is_stale = node.time < epoch_;
    for (const Node* var : node.variables) is_stale |= var->time > node.time;
    if (is_stale) {
      node.value = compute(node);
      node.time = ++now_;
    }
    return node.value;
  }

  Scalar compute(const Node& node) {
    const Expr& e = node.expr;
    const auto operand = [&](size_t n) { return value(*node.args[n]); };
    switch (e->op) {
      case Op::Affine: {
        auto sum = static_cast<uint64_t>(e->value.integer);
        for (size_t n = 0; n < node.args.size(); ++n) {
          sum += static_cast<uint64_t>(e->coefficients[n]) * operand(n).integer;
        }
        return {static_cast<int64_t>(sum)};
      }
      case Op::Select:
        return operand(operand(0).integer != 0 ? 1 : 2);
      case Op::Load: {
        const bool happens = operand(node.args.size() - 1).integer != 0;
        return happens ? node.tensor->elements[offset(*node.tensor, node.args, e->buffer)] : Scalar{};
      }
      case Op::Reduce:
        return reduce(node);
      case Op::Print:
        return operand(0);
      default:
        break;
    }
    std::array<Scalar, 3> operands;
    for (size_t n = 0; n < node.args.size(); ++n) operands[n] = operand(n);
    const Scalar result =
        apply(e->op, e->dtype(), e->args.back()->dtype(), std::span(operands).first(node.args.size()));
    if (is_float(e->dtype()) && e->op != Op::Cast) {
      const bool approximates = is_library_function(e->op);
      exact_ = exact_ && !approximates && is_small_and_coarse(result.real);
    }
    return result;
  }

  std::unordered_map<Expr, Node> nodes_;
  std::unordered_map<Expr, Fold> folds_;
  std::unordered_set<Buffer> defined_;
  std::unordered_map<Buffer, Contents> tensors_;
  int64_t now_ = 0, epoch_ = 1;  // no value from before the epoch is good, since a tensor may have changed
  bool exact_ = true;
};

}  // namespace

Reference evaluate_definition(const Plan& plan, const std::vector<int64_t>& sizes,
                              std::vector<Elements> arguments) {
  Evaluator evaluator;
  for (size_t n = 0; n < sizes.size(); ++n) evaluator.set(plan.signature.sizes[n], {sizes[n]});
  const auto role = [&](size_t n) { return plan.signature.arguments[n].role; };
  for (size_t n = 0; n < arguments.size(); ++n) {
    if (role(n) == Argument::Role::scalar) evaluator.set(plan.bindings[n].scalar, arguments[n].at(0));
    if (role(n) == Argument::Role::input) evaluator.allocate(plan.bindings[n].buffer).elements = arguments[n];
  }
  for (size_t n = 0; n < arguments.size(); ++n) {
    if (role(n) != Argument::Role::output) continue;
    evaluator.define(plan.bindings[n].buffer);
    arguments[n] = evaluator.elements(plan.bindings[n].buffer);
  }
  return {std::move(arguments), evaluator.exact()};
}

}  // namespace lanewise::testing
