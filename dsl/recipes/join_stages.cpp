// Stages that must all be stored, and that read the same memory, share one launch and read it once.
#include <algorithm>
#include <ranges>

#include "dsl/recipes/reduction_chain.h"
#include "dsl/schedule/staging.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

constexpr size_t most_results = 8;

const ir::Stage& stage_of(const Schedule& s, const Tensor& tensor) {
  return *ir::producer_of(s.plan(), tensor.buffer());
}

bool is_plain(const ir::Stage& stage) {
  return is_free(stage) && !stage.loops.empty() && !ir::ordered_axis(stage) && !ir::scatters(stage) &&
         stage.companions.empty();
}

bool is_stored(const Schedule& s, const ir::Stage& stage) {
  return std::ranges::any_of(stage.results,
                             [&](const ir::Result& own) { return ir::must_be_stored(s.plan(), own.buffer); });
}

/// Gives a stage a chain with the reductions of its rows, where only this is in the way: that its rows are
/// part of a dimension, as in a group norm; or that some of the chain must be stored, as a norm's residual or
/// statistics.
class ChainBuilder {
 public:
  ChainBuilder(Schedule& schedule, Tensor host) : s_(schedule), host_(std::move(host)) {}

  /// Returns the stages of the chain.
  std::vector<Link> build() {
    std::vector<Link> chain = chain_of(s_, root());
    const auto grows = [&](bool splits) {
      const Tensor before = host_;
      const bool has_grown = attempt(s_, [&] {
        if (splits && !split_rows()) return false;
        const std::vector<Tensor> outputs = side_outputs(root());
        for (const Tensor& output : outputs) attempt(s_, [&] { return take(output); });
        return (splits || !outputs.empty()) &&
               chain_of(s_, root()).size() >= std::max<size_t>(chain.size(), 2);
      });
      if (!has_grown) host_ = before;
      return has_grown;
    };
    return grows(true) || grows(false) ? chain_of(s_, root()) : chain;
  }

 private:
  [[nodiscard]] Structure root() const { return {s_, stage_of(s_, host_)}; }

  /// An axis, and the length of a row along it, by which a read of a smaller compute divides it.
  [[nodiscard]] std::optional<std::pair<Loop, int>> divided_axis() const {
    constexpr int64_t longest_row = 1 << 17;  // a longer one is read from memory twice anyway
    const Structure own = root();
    std::optional<std::pair<Loop, int>> found;
    for (const Read& read : own.reads) {
      const int64_t row = own.points(own.spatial) / read.elements;
      if (row < 2 || row > longest_row || ir::producer_of(s_.plan(), read.buffer) == nullptr) continue;
      ir::for_each_node(read.indices, [&](const ir::Expr& e) {
        if (e->op != ir::Op::Div || e->args[0]->op != ir::Op::Var || own.axes_in(e).size() != 1) return;
        if (const int64_t factor = ir::as_integer(e->args[1]).value_or(0);
            factor > 1 && factor <= longest_row)
          found = {own.loop(own.axes_in(e)[0]), static_cast<int>(factor)};
      });
    }
    return found;
  }

  bool split_rows() {
    const Tensor whole = host_;
    while (const auto divided = ir::is_elementwise(stage_of(s_, host_)) ? divided_axis() : std::nullopt)
      host_ = s_.split_dimension(divided->first, divided->second);
    return host_ != whole;
  }

  /// Consumers first.
  std::vector<Tensor> side_outputs(const Structure& root) {
    std::unordered_set<ir::Buffer> read = {root.tensor.buffer()}, reductions;
    for (const Read& own : root.reads) read.insert(own.buffer);
    const auto is_outside = [&](const ir::Stage* reader) {
      return !read.contains(reader->results[0].buffer);
    };
    std::vector<Tensor> outputs;
    const std::vector<ir::Stage>& stages = s_.plan().stages;
    for (const ir::Stage& stage : std::views::reverse(stages)) {
      const Tensor tensor(stage.results[0].buffer);
      if (!read.contains(tensor.buffer()) || tensor == root.tensor || !is_plain(stage)) continue;
      const Structure own(s_, stage);
      if (!(stage.reducer ? reduces_rows(own, root) : is_stored(s_, stage) && may_be_repeated(own))) continue;
      for (const ir::Result& result : stage.reducer ? stage.results : std::vector<ir::Result>{})
        reductions.insert(result.buffer);
      if (is_stored(s_, stage) ||
          (root.stage.reducer && std::ranges::any_of(readers_of(s_, stage), is_outside)))
        outputs.push_back(tensor);
      for (const Read& operand : own.reads) read.insert(operand.buffer);
    }
    if (reductions.empty()) return {};
    const auto is_reduced = [&](const ir::Expr& e) { return reductions.contains(e->buffer); };
    for (const ir::Stage& stage : stages) {
      if (is_plain(stage) && ir::is_elementwise(stage) && is_outside(&stage) && is_stored(s_, stage) &&
          typical_elements(s_, stage.results[0].buffer) < points_of(root) &&
          std::ranges::any_of(ir::loads_in(stage), is_reduced))
        outputs.insert(outputs.begin(), Tensor(stage.results[0].buffer));
    }
    return outputs;
  }

  static int64_t points_of(const Structure& stage) {
    return stage.points(stage.spatial) * std::min<int64_t>(stage.points(stage.reduced), 2);
  }

  static bool reduces_rows(const Structure& stage, const Structure& root) {
    return !stage.is_local() && !as_contraction(stage) && stage.points(stage.spatial) < points_of(root);
  }

  /// Not if it is better as the epilogue of a product, or if it overwrites what the chain would read.
  [[nodiscard]] bool may_be_repeated(const Structure& formula) const {
    constexpr int64_t cheap = 48;
    return formula.cost() <= cheap && !ir::is_in_place(s_.plan(), formula.tensor.buffer()) &&
           std::ranges::none_of(formula.reads, [&](const Read& read) {
             const ir::Stage* producer = ir::producer_of(s_.plan(), read.buffer);
             return producer != nullptr && is_free(*producer) && as_contraction(Structure(s_, *producer));
           });
  }

  bool take(const Tensor& output) {
    if (stage_of(s_, output).reducer) s_.extract_reduction(output, -1);
    std::vector<Tensor> reductions;
    for (const ir::Stage* reader : readers_of(s_, stage_of(s_, output))) {
      if (reader->reducer && reader < &stage_of(s_, host_))
        reductions.emplace_back(reader->results[0].buffer);
    }
    for (const Tensor& reader : reductions) s_.compute_inline(s_.clone_in(output, reader));
    s_.compute_with(output, s_.loops(host_).back());
    return stage_of(s_, host_).results.size() <= most_results;
  }

  Schedule& s_;
  Tensor host_;
};

/// Whether two stages walk the same points, and their memory in the same direction.
bool are_alike(const Structure& a, const Structure& b) {
  const auto direction = [](const Structure& stage) {
    return stage.dominant_read() != nullptr ? stage.dominant_read()->contiguous : Axes{};
  };
  return a.spatial == b.spatial &&
         std::ranges::equal(a.stage.axes, b.stage.axes, {}, &ir::Axis::extent, &ir::Axis::extent) &&
         direction(a) == direction(b) && a.stage.results.size() + b.stage.results.size() <= most_results;
}

/// Offers `join` each stage that is `wanted`, with each earlier one that was the last to touch a large tensor
/// of its.
void join_pairs(Schedule& s, const std::function<bool(const Structure&)>& wanted,
                const std::function<void(const Tensor& guest, const Tensor& host)>& join) {
  std::unordered_map<ir::Buffer, Tensor> last_user;
  for (const Tensor& tensor : s.stages()) {
    const ir::Stage* stage = ir::producer_of(s.plan(), tensor.buffer());
    if (stage == nullptr || !is_plain(*stage)) continue;
    const Structure own(s, *stage);
    if (own.reads.empty() || !wanted(own)) continue;
    std::vector<ir::Buffer> large;
    for (const Read& read : own.reads) {
      if (2 * own.points(read.axes) >= own.points(own.dominant_read()->axes)) large.push_back(read.buffer);
    }
    for (const ir::Buffer& shared : large) {
      const auto other = last_user.find(shared);
      if (other == last_user.end() || &stage_of(s, other->second) == &stage_of(s, tensor) ||
          !are_alike(Structure(s, stage_of(s, other->second)), Structure(s, stage_of(s, tensor))))
        continue;
      attempt(s, [&] {
        join(other->second, tensor);
        return true;
      });
    }
    for (const ir::Result& result : stage_of(s, tensor).results) large.push_back(result.buffer);
    for (const ir::Buffer& shared : large) last_user.insert_or_assign(shared, tensor);
  }
}

}  // namespace

void build_chains(Schedule& schedule) {
  const std::vector<Tensor> stages = schedule.stages();
  if (std::ranges::none_of(schedule.plan().stages,
                           [](const ir::Stage& stage) { return stage.reducer != nullptr; }))
    return;
  std::unordered_set<ir::Buffer> chained;
  for (const Tensor& tensor : std::views::reverse(stages)) {
    const ir::Stage* stage = ir::producer_of(schedule.plan(), tensor.buffer());
    if (stage == nullptr || !is_plain(*stage) || stage->results[0].buffer != tensor.buffer() ||
        chained.contains(tensor.buffer()) || (stage->reducer && as_contraction(Structure(schedule, *stage))))
      continue;
    for (const Link& link : ChainBuilder(schedule, tensor).build())
      chained.insert(link.stage.tensor.buffer());
  }
}

void join_sibling_reductions(Schedule& schedule) {
  constexpr int64_t product_cost = 2;  // products share their operands by their own recipes
  const auto is_streaming = [](const Structure& own) {
    return own.stage.reducer && !own.is_local() && own.is_bounded() &&
           (!as_contraction(own) || own.cost() > product_cost);
  };
  join_pairs(schedule, is_streaming, [&](const Tensor& guest, const Tensor& host) {
    if (ir::reads(stage_of(schedule, host), stage_of(schedule, guest)))
      throw ScheduleError("one needs the other");
    const size_t serial = serial_reductions(stage_of(schedule, host)).size() +
                          serial_reductions(stage_of(schedule, guest)).size();
    const Tensor totals = schedule.extract_reduction(guest, -1);
    schedule.compute_with(guest, schedule.loops(host).back());
    schedule.inline_reduction(totals);
    if (serial_reductions(stage_of(schedule, host)).size() > serial)
      throw ScheduleError("one needs the other, through a formula");
  });
}

void join_sibling_formulas(Schedule& schedule) {
  const auto is_stored_formula = [&](const Structure& own) {
    return !own.stage.reducer && is_stored(schedule, own.stage);
  };
  join_pairs(schedule, is_stored_formula, [&](const Tensor& guest, const Tensor& host) {
    schedule.compute_with(guest, schedule.loops(host).back());
  });
}

}  // namespace lanewise::dsl
