#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "codegen/analysis/straight_lines.h"
#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/support/error.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// Counts a large expression as several statements.
double unrolled_size(const Stmt& s, std::vector<std::string>& loops) {
  constexpr double nodes_per_statement = 64;
  const Stmts children = children_of(s);
  double size = 0;
  if (children.empty()) for_each_node(s, [&](const Expr&) { size += 1 / nodes_per_statement; });
  if (children.empty()) return std::max(size, 1.0);
  for (const Stmt& child : children) size += is_empty(child) ? 0 : unrolled_size(child, loops);
  const auto* loop = as<For>(s);
  if (loop == nullptr || loop->kind == LoopKind::serial) return size;
  const std::string text = fmt::format("{} ({})", loop->var->var->name, loop->extent->range.high);
  if (loop->extent->range.high > 1 && std::ranges::count(loops, text) == 0) loops.insert(loops.begin(), text);
  return size * static_cast<double>(loop->extent->range.high);
}

/// True if all lanes can run each statement before any runs the next, because each writes places of its own.
bool runs_in_step(const Stmt& s, const Expr& var) {
  const bool itself = match(
      s, [](const Block&) { return true; },
      [&](const For& loop) { return loop.kind != LoopKind::vectorized && !uses(loop.extent, var); },
      [&](const If& choice) { return !uses(choice.condition, var); },
      [&](const Store& store) {
        return store.buffer->space == local
                   ? std::ranges::any_of(store.indices, [&](const Expr& index) { return uses(index, var); })
                   : std::ranges::none_of(loads_in(s),
                                          [&](const Expr& read) { return read->buffer == store.buffer; });
      },
      [](const auto&) { return false; });
  return itself &&
         std::ranges::all_of(children_of(s), [&](const Stmt& child) { return runs_in_step(child, var); });
}

/// Evaluates expressions for some lanes of a loop at once. Indices and accesses stay scalar.
class Widener {
 public:
  Widener(const Expr& var, int first, int lanes) {
    for (int lane = 0; lane < lanes; ++lane) lanes_.push_back({{var, first + lane}});
  }

  Expr operator()(const Expr& e) {
    const Expr wide = widen(e);
    return wide.defined() ? wide : broadcast(e, static_cast<int>(lanes_.size()));
  }

 private:
  /// Undefined if all lanes agree.
  Expr widen(const Expr& e) {
    if (const auto found = done_.find(e); found != done_.end()) return found->second;
    Expr wide;
    if (!is_lanewise(e->op) || std::ranges::any_of(e->args, is_index)) {
      Exprs values;
      for (const Substitution& lane : lanes_) values.push_back(substitute(e, lane));
      if (values[0] != e) wide = pack(std::move(values));
    } else if (std::ranges::any_of(e->args, [this](const Expr& arg) { return widen(arg).defined(); })) {
      Exprs args = e->args;
      for (Expr& arg : args) arg = (*this)(arg);
      wide = with_args(e, std::move(args));
    }
    return done_[e] = wide;
  }

  std::vector<Substitution> lanes_;
  Substitution done_;
};

Stmt vectorize(const Store& store, const Expr& var, int extent) {
  Stmts code;
  const unsigned widest = widest_lanes(store.buffer->dtype);
  for (int first = 0, lanes = 0; first < extent; first += lanes) {
    lanes = static_cast<int>(std::min(std::bit_floor<unsigned>(extent - first), widest));
    Expr value = Widener(var, first, lanes)(store.value);
    const auto is_constant = [](const Expr& lane) { return lane->op == Op::Const; };
    if (lanes > 1 && !(value->op == Op::Pack && std::ranges::all_of(value->args, is_constant)))
      value = name_value_of(store.buffer, value, code);
    for (int lane = 0; lane < lanes; ++lane) {
      const Substitution at = {{var, first + lane}};
      const Expr predicate = substitute(store.predicate, at);
      if (!is_false(predicate))
        code.push_back(
            make(Store{store.buffer, substitute(store.indices, at), extract(value, lane), predicate}));
    }
  }
  return block(code);
}

bool is_transcendental(const Expr& e) {
  return e->op == Op::Exp || e->op == Op::Exp2 || e->op == Op::Tanh || e->op == Op::Erf || e->op == Op::Pow;
}

/// The lanes of a reduction follow one another, but their costly terms can be one vector. A later stage that
/// needs the same values, as a softmax does, spells them in the same way, and the compiler keeps them.
Stmt with_vector_terms(const Store& store, const Expr& var, int extent) {
  Stmts code;
  std::vector<Substitution> lanes(extent);
  for_each_node(store.value, [&](const Expr& e) {
    if (!is_transcendental(e) || !uses(e, var) ||
        std::ranges::count(loads_in(e), store.buffer, [](const Expr& read) { return read->buffer; }) > 0)
      return;
    const Expr terms = name_value_of(store.buffer, Widener(var, 0, extent)(e), code);
    for (int lane = 0; lane < extent; ++lane) lanes[lane][e] = extract(terms, lane);
  });
  if (code.empty()) return nullptr;
  for (int lane = 0; lane < extent; ++lane) {
    lanes[lane][var] = lane;
    code.push_back(substitute(make(store), lanes[lane]));
  }
  return block(code);
}

class Unroller {
 public:
  explicit Unroller(const Machine& machine) : machine_(machine) {}

  Stmt operator()(const Stmt& s) {
    if (const auto* produce = as<Produce>(s)) return (*this)(produce->body);
    const auto* loop = as<For>(s);
    if (loop == nullptr) return map_children(s, std::ref(*this));
    if (loop->extent->range.high <= 0) return block({});
    if (loop->kind == LoopKind::serial) return rename(*loop);
    const auto extent = static_cast<int>(loop->extent->range.high);
    if (loop->kind == LoopKind::vectorized && extent > 1 && runs_in_step(loop->body, loop->var)) {
      return rewrite_stmts((*this)(loop->body), [&](const Stmt& inner) {
        const auto* store = as<Store>(inner);
        return store != nullptr ? vectorize(*store, loop->var, extent) : inner;
      });
    }
    if (const auto* store = as<Store>(loop->body); store != nullptr && loop->kind == LoopKind::vectorized &&
                                                   (extent == 2 || extent == 4 || extent == 8)) {
      if (const Stmt shared_terms = with_vector_terms(*store, loop->var, extent)) return shared_terms;
    }
    const bool fenced =
        machine_.wants_schedule_fences && std::ranges::any_of(statements(loop->body), loads_fragments);
    const bool names_values =
        contains<Let>(loop->body) || contains<Shuffle>(loop->body) || contains<Atomic>(loop->body);
    Stmts copies;
    for (int trip = 0; trip < extent; ++trip) {
      const Stmt copy = substitute(loop->body, {{loop->var, trip}});
      copies.push_back((*this)(names_values ? with_fresh_names(copy) : copy));
      if (fenced) copies.push_back(make(ScheduleFence{}));
    }
    return block(copies);
  }

 private:
  static bool loads_fragments(const Stmt& s) {
    const auto* produce = as<Produce>(s);
    return produce != nullptr && produce->buffers[0]->space == local &&
           std::ranges::none_of(loads_in(s),
                                [](const Expr& read) { return read->buffer->space == Space::global; });
  }

  /// Each loop that remains gets a variable of its own, since loops are copied.
  Stmt rename(const For& loop) {
    const Expr var =
        index_variable(loop.var->var->name, {0, std::min(loop.var->range.high, loop.extent->range.high - 1)},
                       loop.var->var->extent);
    const Stmt body = (*this)(substitute(loop.body, {{loop.var, var}}));
    return is_empty(body) ? body : make(For{var, loop.extent, body});
  }

  const Machine& machine_;
};

}  // namespace

Stmt unroll(const Stmt& body, const Machine& machine) {
  std::vector<std::string> loops;
  if (const double size = unrolled_size(body, loops); size > limits::unrolled_statements) {
    throw BuildError(
        fmt::format("unrolling {} would make about {:.0f} statements, past the limit of {}. Loops that "
                    "index registers unroll by themselves; use smaller tiles, or unroll less",
                    fmt::join(loops, ", "), size, limits::unrolled_statements));
  }
  return Unroller(machine)(body);
}

}  // namespace lanewise::codegen
