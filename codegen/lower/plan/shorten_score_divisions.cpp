#include <algorithm>
#include <cmath>

#include "codegen/lower/passes.h"
#include "ir/approximate.h"
#include "ir/plan/cooperation.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

Plan shorten_score_divisions(Plan plan) {
  const PlanIndex index(plan);
  for (Stage& root : plan.stages) {
    const auto is_running = [](const Companion& companion) { return !companion.rescalings.empty(); };
    if (root.attachment || std::ranges::none_of(root.companions, is_running)) continue;
    const auto is_matrix_sum = [&](const Expr& e) {
      const Stage* producer = index.producer(e->buffer);
      return producer != nullptr && producer->attachment && is_tensorized(*producer);
    };
    for (const Stage* member : stages_in_launch(index, root)) {
      Rewriter shorten([&](const Expr& e) {
        if (e->op != Op::Div || e->dtype() != f32 || e->args[1]->op != Op::Const || is_approximate(e))
          return e;
        const Expr& score = e->args[0];
        const double reciprocal = 1 / e->args[1]->value.real;
        const bool is_score = member != &root && is_tensorized(*member) ? uses_any(score, member->totals)
                                                                        : has_node(score, is_matrix_sum);
        if (!is_score || !(std::abs(std::log2(std::abs(reciprocal))) < 32)) return e;
        // With parts of one sign, an infinity stays one.
        auto head = static_cast<float>(reciprocal);
        if (head == reciprocal) return score * constant(f32, reciprocal);
        if (std::abs(head) > std::abs(reciprocal)) head = std::nextafter(head, 0.0F);
        return fma(score, constant(f32, head), score * constant(f32, reciprocal - head));
      });
      Stage& stage = plan.stages[member - plan.stages.data()];
      stage = map_expressions(stage, [&](const Expr& e) { return shorten(e); });
    }
  }
  return plan;
}

}  // namespace lanewise::codegen
