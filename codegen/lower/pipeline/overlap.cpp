#include "codegen/lower/pipeline/overlap.h"

#include <algorithm>

#include "codegen/analysis/straight_lines.h"
#include "ir/resources.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;
using Steps = std::span<const ConsumerStep>;

/// That running products may hold of a consumer's registers.
constexpr int64_t most_registers = 208;

bool multiplies(const ConsumerStep& step) { return contains<WgmmaSync>(step.work); }

Stmt in_order(Steps steps) {
  Stmts code;
  for (const ConsumerStep& step : steps) code.insert(code.end(), {step.acquire, step.work, step.release});
  return block(code);
}

Stmt fills_of(Steps steps) {
  Stmts code;
  for (const ConsumerStep& step : steps) code.push_back(step.producer);
  return block(code);
}

bool have_in_common(const Stmt& a, const Stmt& b, Space space) {
  const std::vector<Buffer> others = buffers_in(b);
  return std::ranges::any_of(buffers_in(a), [&](const Buffer& buffer) {
    return buffer->space == space && std::ranges::count(others, buffer) > 0;
  });
}

bool writes_only_registers(const Stmt& s) {
  bool holds = !contains<Barrier>(s);
  for_each_stmt(s, [&](const Stmt& inner) {
    holds &= as<Store>(inner) == nullptr || written_by(inner)->space == local;
  });
  return holds;
}

/// Wgmmas with the loads of their registers, taken apart. They may stand in a branch.
struct Product {
  Expr runs = boolean(true);
  Stmt start;
  WgmmaSync wait;

  static std::optional<Product> of(const Stmt& work) {
    const auto* choice = as<If>(work);
    const Stmts code = statements(choice != nullptr && is_empty(choice->otherwise) ? choice->then : work);
    if (code.empty() || as<WgmmaSync>(code.back()) == nullptr) return std::nullopt;
    return Product{choice != nullptr ? choice->condition : boolean(true),
                   block({code.begin(), code.end() - 1}), *as<WgmmaSync>(code.back())};
  }

  [[nodiscard]] int groups() const {
    const Stmts code = statements(start);
    return static_cast<int>(std::ranges::count_if(code, [](const Stmt& s) {
      return as<WgmmaSync>(s) != nullptr && as<WgmmaSync>(s)->step == WgmmaSync::Step::commit;
    }));
  }

  [[nodiscard]] Stmt end(int pending) const { return make(WgmmaSync{wait.step, pending, wait.registers}); }
};

/// The steps up to the last overlapped product that can start before the first has ended.
class EarlyProducts {
 public:
  explicit EarlyProducts(Steps steps) {
    Stmts starts, afters;
    Stmt running = block({});  // what must not be touched before the waits
    for (size_t n = 0; n < steps.size(); ++n) {
      const ConsumerStep& step = steps[n];
      const bool must_wait = have_in_common(step.work, running, local);
      if (!products_.empty() &&
          (!writes_only_registers(step.work) || (multiplies(step) && (must_wait || !step.overlapped_for))))
        break;
      if (step.overlapped_for) {
        products_.push_back({*Product::of(step.work), block(std::exchange(afters, {})), step.release});
        (products_.size() == 1 ? before : start) =
            block({products_.size() == 1 ? before : start, block(std::exchange(starts, {})), step.acquire});
        start = block({start, products_.back().product.start});
        running = block({running, step.work});
        end = n + 1;
      } else if (!products_.empty() && !(is_empty(step.acquire) && is_empty(step.release))) {
        break;
      } else {
        (must_wait ? afters : starts).push_back(in_order({&step, 1}));
        if (must_wait) running = block({running, step.work});
      }
    }
  }

  /// `later` more groups have been committed since.
  [[nodiscard]] Stmt finish(int later) const {
    Stmts code;
    int pending = later + static_cast<int>(products_.size());
    for (const auto& [product, comes_first, release] : products_)
      code.insert(code.end(), {comes_first, product.end(--pending), release});
    return block(code);
  }

  [[nodiscard]] size_t count() const { return products_.size(); }

  Stmt before = block({}), start = block({});
  size_t end = 0;  // of the steps

 private:
  struct Started {
    Product product;
    Stmt comes_first;  // and needs the results of those before
    Stmt release;
  };
  std::vector<Started> products_;
};

/// `head` for the first trip; then `joint`, which is the tail of one trip with the head of the next; then the
/// last `tail`.
Stmt rotated(const For& loop, const Stmt& head, const Stmt& tail,
             const std::function<Stmt(const Substitution& before, const Substitution& now)>& joint) {
  const Expr trip = loop_variable(loop.var->var->name, maximum(loop.var->var->extent - 1, 0));
  const auto at = [&](const Stmt& s, const Expr& value) {
    return with_fresh_names(substitute(s, {{loop.var, value}}));
  };
  const Stmt steady = with_fresh_names(joint({{loop.var, trip}}, {{loop.var, trip + 1}}));
  return branch(lt(0, loop.extent), block({at(head, 0), make(For{trip, loop.extent - 1, steady}),
                                           at(tail, maximum(loop.extent - 1, 0))}));
}

}  // namespace

std::pair<Stmt, Stmt> overlap(const For& loop, const std::vector<ConsumerStep>& steps,
                              std::vector<FallBack>& fall_backs) {
  const Steps all = steps;
  const EarlyProducts early(all);
  const size_t last = all.rend() - std::find_if(all.rbegin(), all.rend(), multiplies) - 1;
  const std::optional<Product> late = last >= early.end ? Product::of(all[last].work) : std::nullopt;

  // The head runs beside the last product, the middle needs its registers, and the tail its tiles.
  const Stmt from_last = in_order(all.subspan(last));
  const auto first_that_needs = [&](Space space) -> size_t {
    return std::ranges::find_if(
               all, [&](const ConsumerStep& step) { return have_in_common(step.work, from_last, space); }) -
           all.begin();
  };
  const size_t tail = std::min(first_that_needs(shared), last),
               middle = std::min(first_that_needs(local), tail);
  const char* obstacle =
      !late ? "no other product follows it"
      : middle < early.end || all[tail - 1].keeps_slot ||
              !writes_only_registers(block({in_order(all.first(tail)), from_last}))
          ? "a shared tile is in use from it to the last product"
      : registers_of(buffers_in(block({early.start, make(late->wait)}))) * 5 / 4 > most_registers
          ? "the registers would not hold both products"
          : nullptr;
  if (obstacle != nullptr || loop.var->range.high == 0) {
    if (obstacle != nullptr && early.count() == 1) {
      fall_backs.push_back({FallBack::Lost::overlap, all[early.end - 1].overlapped_for->tensor, obstacle,
                            "Keep what passes between the products in registers, give each its own tiles, "
                            "and keep those small."});
    }
    const Stmt trip = block({early.before, early.start, early.finish(0), in_order(all.subspan(early.end))});
    return {make(For{loop.var, loop.extent, trip, loop.kind, loop.axis, loop.buffers}),
            make(For{loop.var, loop.extent, fills_of(all)})};
  }

  const Stmt head = in_order(all.subspan(early.end, middle - early.end)),
             alone = block({early.start, early.finish(0), head});
  const Stmt between = in_order(all.subspan(middle, tail - middle));
  const auto consumers = [&](const Substitution& before, const Substitution& now) {
    const Stmt together = block({substitute(early.start, now), substitute(late->start, before),
                                 substitute(block({early.finish(late->groups()), head}), now), late->end(0)});
    return block({substitute(block({in_order(all.subspan(tail, last - tail)), all[last].acquire}), before),
                  substitute(early.before, now),
                  branch(substitute(late->runs, before), together, with_fresh_names(substitute(alone, now))),
                  substitute(block({all[last].release, in_order(all.subspan(last + 1))}), before),
                  substitute(between, now)});
  };
  const auto producer = [&](const Substitution& before, const Substitution& now) {
    return block(
        {substitute(fills_of(all.first(tail)), now), substitute(fills_of(all.subspan(tail)), before)});
  };
  return {rotated(loop, block({early.before, alone, between}), in_order(all.subspan(tail)), consumers),
          rotated(loop, fills_of(all.first(tail)), fills_of(all.subspan(tail)), producer)};
}

}  // namespace lanewise::codegen
