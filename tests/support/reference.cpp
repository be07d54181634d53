#include "tests/support/reference.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/printer.h"
#include "ir/support/error.h"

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

/// A reducer at work on `terms`, over `axes`.
struct Fold {
  Nodes axes, extents, terms, left, right, combined, identity;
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

  void run(const Stage& stage) {
    std::vector<Axis> points;
    Reduction reduction = {.reducer = stage.reducer, .values = stage.terms};
    for (const Axis& axis : stage.axes) {
      if (axis.kind == AxisKind::reduction) {
        reduction.axes.push_back(axis.var);
        reduction.extents.push_back(axis.extent);
      } else {
        points.insert(axis.kind == AxisKind::ordered ? points.begin() : points.end(), axis);
      }
    }
    for (const Result& result : stage.results) allocate(result.buffer);
    const Fold fold = stage.reducer ? fold_of(reduction) : Fold{};
    for_each_point(points, stage.reversed, [&] {
      may_be_untaken_ = true;
      const Elements totals = reduce(fold);
      may_be_untaken_ = false;
      for (size_t n = 0; n < totals.size(); ++n) set(stage.totals[n], totals[n]);
      for (const Result& result : stage.results) {
        Contents& contents = tensors_.at(result.buffer);
        contents.elements[offset(contents, nodes(result.indices), result.buffer)] =
            value(*node(result.value));
      }
    });
  }

  [[nodiscard]] const Elements& elements(const Buffer& buffer) const { return tensors_.at(buffer).elements; }
  [[nodiscard]] bool exact() const { return exact_; }

 private:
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
    if (e->op == Op::Load) fresh.tensor = &tensors_[e->buffer];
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
  void for_each_point(std::span<const Axis> axes, bool reversed, const Visit& visit) {
    if (axes.empty()) return visit();
    const Axis& axis = axes.front();
    const int64_t extent = value(*node(axis.extent)).integer;
    for (int64_t n = 0; n < extent; ++n) {
      set(axis.var, {reversed && axis.kind == AxisKind::ordered ? extent - 1 - n : n});
      for_each_point(axes.subspan(1), reversed, visit);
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

  Elements reduce(const Fold& fold) {
    Elements totals, terms(fold.terms.size());
    for (Node* identity : fold.identity) totals.push_back(value(*identity));
    accumulate(fold, 0, totals, terms);
    return totals;
  }

  int64_t offset(const Contents& contents, const Nodes& indices, const Buffer& buffer) {
    invariant(contents.shape.size() == buffer->shape.size(),
              "the definition reads a tensor that has no stage");
    int64_t flat = 0;
    for (size_t d = 0; d < contents.shape.size(); ++d) {
      const int64_t index = value(*indices[d]).integer;
      if (index < 0 || index >= contents.shape[d]) {
        if (may_be_untaken_) return -1;
        internal_error("the definition goes outside " + buffer->name + " at " + to_string(indices[d]->expr));
      }
      flat = flat * contents.shape[d] + index;
    }
    return flat;
  }

  Scalar value(Node& node) {
    if (node.args.empty()) return node.value;
    bool is_stale = node.time == 0;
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
        const int64_t at = happens ? offset(*node.tensor, node.args, e->buffer) : -1;
        return at < 0 ? Scalar{} : node.tensor->elements[at];
      }
      case Op::Table:
        return operand(1 + operand(0).integer);
      case Op::Reduce:
        return reduce(folds_.at(e))[e->value.integer];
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
      const bool approximates = e->op == Op::Pow || (e->op >= Op::Rsqrt && e->op <= Op::Erf);
      exact_ = exact_ && !approximates && is_small_and_coarse(result.real);
    }
    return result;
  }

  std::unordered_map<Expr, Node> nodes_;
  std::unordered_map<Expr, Fold> folds_;
  bool may_be_untaken_ = false;  // a stage's own reduction runs even where a select passes it over
  std::unordered_map<Buffer, Contents> tensors_;
  int64_t now_ = 0;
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
  for (const Stage& stage : plan.stages) evaluator.run(stage);
  for (size_t n = 0; n < arguments.size(); ++n) {
    if (role(n) == Argument::Role::output) arguments[n] = evaluator.elements(plan.bindings[n].buffer);
  }
  return {std::move(arguments), evaluator.exact()};
}

}  // namespace lanewise::testing
