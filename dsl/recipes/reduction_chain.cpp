#include "dsl/recipes/reduction_chain.h"

#include <algorithm>

#include "ir/plan/queries.h"

namespace lanewise::dsl {
namespace {

/// The reader's axes that index a reduction, if they are just that: one for each of its dimensions.
std::optional<Axes> plain_axes(const Structure& reader, const Read& read) {
  for (const size_t axis : read.axes) {
    if (std::ranges::count(read.indices, reader.stage.axes[axis].var) != 1) return std::nullopt;
  }
  size_t kept = 0;  // dimensions of one element, as keepdims leaves
  for (size_t d = 0; d < read.indices.size(); ++d)
    kept += read.buffer->shape[d] == ir::Expr(1) && read.indices[d] == ir::Expr(0) ? 1 : 0;
  return read.axes.size() + kept == read.indices.size() ? std::optional(read.axes) : std::nullopt;
}

Axes long_axes(const Structure& stage, Axes axes) {
  std::erase_if(axes, [&](size_t axis) { return stage.stage.axes[axis].extent == ir::Expr(1); });
  return axes;
}

/// How the stages of a chain read a reduction that might join it.
struct Use {
  Link head;  // the first reduction that an elementwise root reads says which of its axes are outer
  size_t readers = 0;
  bool is_once_for_each_problem = true;
};

Use use_of(const ir::Stage& reduction, const std::vector<Link>& chain) {
  Use use = {chain[0]};
  const Structure& root = chain[0].stage;
  for (const Link& link : chain) {
    bool reads_it = false;
    for (const Read& read : link.stage.reads) {
      if (!ir::produces(reduction, read.buffer)) continue;
      const std::optional<Axes> axes = plain_axes(link.stage, read);
      const bool sets_problems = axes && chain.size() == 1 && !root.stage.reducer && use.head.inner.empty();
      if (sets_problems) use.head = {root, *axes, without(root.spatial, *axes)};
      const Axes& outer = &link == chain.data() ? use.head.outer : link.outer;
      if (!axes || long_axes(link.stage, *axes) != long_axes(link.stage, outer))
        use.is_once_for_each_problem = false;
      reads_it = true;
    }
    use.readers += reads_it ? 1 : 0;
  }
  return use;
}

bool serves_only_the_chain(const Schedule& s, const ir::Stage& reduction, const Use& use) {
  return use.readers > 0 && use.is_once_for_each_problem && !use.head.inner.empty() &&
         is_movable(s, reduction) && readers_of(s, reduction).size() == use.readers;
}

}  // namespace

std::vector<Link> chain_of(const Schedule& schedule, const Structure& root) {
  constexpr size_t longest_chain = 8;
  std::vector<Link> chain = {{root, root.spatial, root.reduced}};
  if (root.is_large_transpose()) return chain;
  const std::vector<ir::Stage>& stages = schedule.plan().stages;
  for (auto stage = stages.rbegin(); stage != stages.rend() && chain.size() < longest_chain; ++stage) {
    if (!stage->reducer) continue;
    const Use use = use_of(*stage, chain);
    if (!serves_only_the_chain(schedule, *stage, use)) continue;
    const Structure producer(schedule, *stage);
    if (!producer.is_bounded() || as_contraction(producer)) continue;
    chain[0] = use.head;
    chain.push_back({producer, producer.spatial, producer.reduced});
  }
  return chain;
}

}  // namespace lanewise::dsl
