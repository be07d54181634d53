#include "ir/printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include <array>

#include "ir/expr_printer.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

class Printer : public ExprPrinter {
 public:
  explicit Printer(Expr marked = {}) : marked_(std::move(marked)) {}

  void statement(const Stmt& s) {
    // The operands of a Copy are those of its element, and belong inside its loop.
    name_shared_parts(as<Copy>(s) != nullptr ? Exprs{} : operands_of(s));
    match(s, [this](const auto& kind) { print(kind); });
  }

  void program(const Program& program) {
    for (size_t n = 0; n < program.bindings.size(); ++n) {
      const Binding& binding = program.bindings[n];
      const Argument& argument = program.signature.arguments[n];
      if (!binding.buffer) {
        line("scalar {}: {}", text(binding.scalar), name_of(argument.dtype));
        continue;
      }
      line("{} {}: {}[{}]{}{}", argument.role == Argument::Role::output ? "output" : "input",
           name(binding.buffer), name_of(argument.dtype), joined(argument.shape),
           binding.strides.empty() ? "" : fmt::format(", strides [{}]", joined(binding.strides)),
           binding.buffer->may_alias ? ", may alias" : "");
    }
    for (const Buffer& buffer : program.workspace) declare("workspace", buffer);
    if (!is_true(program.condition)) line("assume {}", text(program.condition));
    for (size_t n = 0; n < program.launches.size(); ++n) {
      for (const LaunchLoop& loop : program.loops) {
        if (loop.first != n) continue;
        line("{}:", range_text(loop.step, loop.steps));
        indent(1);
      }
      print(program.launches[n]);
      for (const LaunchLoop& loop : std::views::reverse(program.loops)) {
        if (loop.last != n) continue;
        for (const auto& [state, next] : loop.swaps) line("swap({}, {})", name(state), name(next));
        indent(-1);
      }
    }
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    add_line(fmt::format(format, std::forward<Args>(args)...));
  }

  std::string where(const Expr& predicate) {
    return is_true(predicate) ? "" : fmt::format("if {}: ", text(predicate));
  }

  void indented(const Stmt& s) {
    indent(1);
    is_empty(s) ? line("pass") : statement(s);
    indent(-1);
  }

  void declare(std::string_view kind, const Buffer& buffer) {
    const std::string note = buffer->scope == Scope::wave        ? "  # spread over a wave"
                             : buffer->scope == Scope::warpgroup ? "  # spread over a warpgroup"
                             : buffer->cluster_blocks > 1        ? "  # spread over a cluster"
                                                                 : "";
    line("{} {}: {}[{}]{}", kind, name(buffer), name_of(buffer->dtype), joined(buffer->shape), note);
  }

  void print(const Launch& launch) {
    line("launch {}:  # grid [{}], block [{}], {}-bit indices", launch.name, joined(launch.grid),
         fmt::join(launch.block, ", "), launch.index_bits);
    indent(1);
    if (launch.only_copies >= 0) line("skipped if the output is in place of its input");
    if (launch.cluster > 1) line("clusters of {} blocks", launch.cluster);
    if (launch.steps != Expr(1)) line("repeat {}", range_text(launch.step, launch.steps));
    for (const Buffer& buffer : launch.buffers)
      line("pointer {}, aligned to {}", name(buffer), buffer->alignment);
    for (const auto& [var, value] : launch.parameters) {
      const std::string parameter = text(var);
      line("parameter {} = {}", parameter, text(value));
    }
    for (const Space space : {Space::shared, Space::local}) {
      for (const Buffer& buffer : buffers_in(launch, space)) declare(name_of(space), buffer);
    }
    if (!launch.shared_offsets.empty()) {
      for (const auto& [buffer, offset] : shared_memory(launch).offsets)
        line("{} starts at byte {}", name(buffer), offset);
    }
    indent(-1);
    indented(launch.body);
  }

  void print(const Block& list) {
    for (const Stmt& s : list.body) statement(s);
  }

  void print(const For& loop) {
    const std::string_view kind = loop.kind == LoopKind::bound        ? name_of(loop.axis)
                                  : loop.kind == LoopKind::unrolled   ? "unrolled"
                                  : loop.kind == LoopKind::vectorized ? "vectorized"
                                                                      : "range";
    line("{}:{}{}{}", range_text(loop.var, loop.extent, kind),
         loop.first != Expr(0) ? "  # masked before " + text(loop.first) : "",
         loop.buffers > 1 ? fmt::format("  # pipelined, {} buffers", loop.buffers) : "",
         loop.var == marked_ ? "  # <--- here" : "");
    indented(loop.body);
  }

  void print(const If& choice) {
    line("if {}:", text(choice.condition));
    indented(choice.then);
    if (is_empty(choice.otherwise)) return;
    line("else:");
    indented(choice.otherwise);
  }

  void print(const Let& let) {
    const std::string value = text(let.value);
    line("{} = {}", text(let.var), value);
  }

  void assign(const Buffer& buffer, const Exprs& indices, const Expr& value, const Expr& predicate,
              std::string_view sign) {
    const std::string condition = where(predicate);
    const std::string target = place(buffer, indices, value->type.lanes);
    line("{}{} {} {}", condition, target, sign, text(value));
  }
  void print(const Store& store) { assign(store.buffer, store.indices, store.value, store.predicate, "="); }
  void print(const AsyncCopy& copy) {
    assign(copy.buffer, copy.indices, copy.source, copy.predicate, "= async");
  }
  void print(const Atomic& atomic) {
    constexpr std::array names = {"load", "await", "store", "add", "minimum", "maximum"};
    const std::string condition = where(atomic.predicate), target = place(atomic.buffer, atomic.indices, 1),
                      value = atomic.op < AtomicOp::store ? "" : ", " + text(atomic.value);
    line("{}{}atomic_{}({}{})", condition, atomic.var.defined() ? text(atomic.var) + " = " : "",
         names[static_cast<size_t>(atomic.op)], target, value);
  }
  void print(const AsyncCommit& /*commit*/) { line("async_commit()"); }
  void print(const AsyncWait& wait) { line("async_wait(pending={})", wait.pending); }
  void print(const Barrier& barrier) {
    line("{}barrier({})",
         barrier.whole_cluster   ? "cluster_"
         : barrier.own_warpgroup ? "warpgroup_"
                                 : "",
         barrier.threads > 0 ? fmt::format("threads={}", barrier.threads) : "");
  }
  void print(const ScheduleFence& /*fence*/) { line("schedule_fence()"); }
  void print(const Print& message) { line("print({:?}, {})", message.text, joined(message.values)); }

  void print(const Shuffle& shuffle) {
    const bool votes = shuffle.mode == ShuffleMode::any_in_warpgroup;
    const std::string operands = joined(votes ? Exprs{shuffle.value} : Exprs{shuffle.value, shuffle.operand});
    if (votes) return line("{} = any_in_warpgroup({})", text(shuffle.var), operands);
    line("{} = shuffle_{}({})", text(shuffle.var), shuffle.mode == ShuffleMode::index ? "index" : "xor",
         operands);
  }

  void print(const Produce& produce) {
    for (const Buffer& buffer : produce.buffers) declare(name_of(buffer->space), buffer);
    if (produce.overlaps) line("# overlapped with the trip before");
    statement(produce.body);
  }

  void shared_loop(const Exprs& coordinates, Scope scope, const Stmt& body) {
    constexpr std::array scopes = {"thread", "wave", "warpgroup", "block"};
    Exprs extents;
    for (const Expr& coordinate : coordinates) extents.push_back(coordinate->var->extent);
    line("for {} in whole_{}({}):", coordinates.empty() ? "_" : joined(coordinates),
         scopes[static_cast<size_t>(scope)], joined(extents));
    indented(body);
  }
  void print(const Copy& copy) { shared_loop(copy.coordinates, Scope::block, make(copy.element)); }
  void print(const TileLoop& loop) { shared_loop(coordinates_of(loop), loop.scope, loop.body); }

  void print(const Mma& mma) {
    const std::string box = joined(Exprs{mma.m, mma.n, mma.k});
    line("for {} in tensorized_{}({}):", box, mma.scope == Scope::wave ? "wave" : "warpgroup",
         joined(Exprs{mma.m->var->extent, mma.n->var->extent, mma.k->var->extent}));
    for (size_t n = 0; n < mma.a.size(); ++n) {
      const std::string total = text(mma.accumulator), a = text(mma.a[n], prefix);
      const std::string b = text(mma.b[n], prefix);
      line("  {}{} += {} * {}", where(mma.mask), total, a, b);
    }
  }

  /// Consecutive words of registers, or a place in memory.
  std::string span_text(const Exprs& words) {
    if (words.empty()) return "";
    return place(words[0]->buffer, words[0]->indices(),
                 words[0]->type.lanes * static_cast<int>(words.size()));
  }

  void print(const MatrixMultiply& multiply) {
    const std::string total = span_text(multiply.accumulator), a = span_text(multiply.a);
    line("{} += {}({}{}, {}{})", total, multiply.instruction->name, a, multiply.a_transposed ? ".T" : "",
         span_text(multiply.b), multiply.b_transposed ? ".T" : "");
  }

  void print(const WgmmaSync& sync) {
    constexpr std::array steps = {"fence", "commit", "wait"};
    line("wgmma_{}({})", steps[static_cast<size_t>(sync.step)],
         sync.pending > 0 ? fmt::format("pending={}", sync.pending) : span_text(sync.registers));
  }

  void print(const Ldmatrix& transfer) {
    const std::string registers = span_text(transfer.registers);
    line("{} = ldmatrix({}){}", registers, text(transfer.row), transfer.transposed ? ".T" : "");
  }

  void print(const Mbarrier& mbarrier) {
    constexpr std::array actions = {"init", "arrive", "wait"};
    line("mbarrier_{}({}){}", actions[static_cast<size_t>(mbarrier.action)],
         joined(Exprs{mbarrier.place, mbarrier.value}), mbarrier.whole_cluster ? "  # whole cluster" : "");
  }

  void print(const TmaCopy& copy) {
    const std::string tile = text(copy.tile), origin = joined(copy.origin), shape = joined(copy.shape);
    const std::string box =
        fmt::format("tma_box({}, origin=[{}], box=[{}], shape=[{}], strides=[{}])", name(copy.tensor->buffer),
                    origin, fmt::join(copy.box, ", "), shape, joined(copy.strides));
    if (copy.is_store) return line("{} = async {}", box, tile);
    line("{} = async {}, counted by {}{}", tile, box,
         copy.mbarrier.defined() ? text(copy.mbarrier) : "an mbarrier",
         copy.issuer >= 0 ? fmt::format("  # block {} multicasts it", copy.issuer) : "");
  }

  void print(const SetMaxRegisters& limit) {
    line("setmaxnreg({}, at_launch={})", limit.count, limit.at_launch);
  }
  void print(const TmaStoreWait& wait) { line("tma_store_wait({})", name(wait.tile->buffer)); }

  void print(const AllReduce& all) {
    std::vector<std::string_view> axes;
    for (const ThreadAxis axis : all.axes) axes.push_back(name_of(axis));
    if (all.lane_bits != 0 || axes.empty()) axes.emplace_back("its holders");
    const std::string registers = joined(all.registers);
    line("{}({}) across {}{}", all.reducer->name, registers, fmt::join(axes, ", "),
         all.prefixes.empty() ? "" : ", with prefixes in " + joined(all.prefixes));
  }

  Expr marked_;
};

}  // namespace

std::string to_string(const Stmt& s, const Expr& marked) {
  Printer printer(marked);
  printer.statement(s);
  return printer.take();
}

std::string to_string(const Program& program) {
  Printer printer;
  printer.program(program);
  return printer.take();
}

}  // namespace lanewise::ir
