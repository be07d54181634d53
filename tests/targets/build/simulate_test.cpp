#include "targets/build/simulate.h"

#include "codegen/lower/lower.h"
#include "ir/interpreter/interpreter.h"
#include "ir/visit.h"
#include "targets/build/build.h"
#include "tests/support/correct.h"
#include "tests/support/errors.h"
#include "tests/support/examples.h"

namespace lanewise::testing {
namespace {

using ::testing::ElementsAre;

Schedule scaled(const Expr& n) {
  const Tensor A = placeholder({n}, f32, "A");
  const ScalarArgument factor = scalar(f32, "factor");
  const Tensor B = compute({n}, [&](const Expr& i) { return A(i) * factor; }, "B");
  Schedule s({A, factor, B}, {.in_place = {{B, A}}});
  spread(s, s.loops(B)[0], 32, 4);
  return s;
}

TEST(Simulate, TakesArgumentsAsACallDoes) {
  const Schedule s = scaled(size_var("n"));
  std::vector<float> a = {1, 2, 3}, b(3), longer(4);
  simulate(s, a, 2.5, b);
  EXPECT_THAT(b, ElementsAre(2.5, 5, 7.5));
  expect_error<CallError>([&] { simulate(s, a, 2.5, longer); }, {"B", "3", "4"});
  expect_error<CallError>([&] { simulate(s, a, b); }, {"3", "2"});
}

TEST(Simulate, ChoosesTheVariantThatFitsTheArrays) {
  for (const Placement placement : {Placement::packed, Placement::misaligned, Placement::strided}) {
    for (const int64_t n : {0, 1, 128, 131}) {
      for (const bool in_place : {false, true}) {
        expect_correct(
            scaled(size_var("n")),
            {.sizes = {{"n", n}}, .runners = interpreters(), .placement = placement, .in_place = in_place});
      }
    }
    expect_correct(tiled_transpose(size_var("m"), size_var("n")),
                   {.sizes = {{"m", 33}, {"n", 70}}, .runners = interpreters(), .placement = placement});
  }
}

TEST(Simulate, Prints) {
  const Tensor A = placeholder({4}, i32, "A");
  const Tensor B =
      compute({4}, [&](const Expr& i) { return debug_print(A(i) * 2, "twice", {i}, i == 2); }, "B");
  std::vector<int32_t> a = {5, 6, 7, 8}, b(4);
  std::vector<std::string> lines;
  simulate(Schedule({A, B}), std::array<CallArgument, 2>{a, b},
           {.print = [&](std::string_view line) { lines.emplace_back(line); }});
  EXPECT_THAT(lines, ElementsAre("twice 2 14"));
}

/// A lowered program, and the findings of each copy of it that lacks one safeguard.
class Sabotage {
 public:
  Sabotage(const Schedule& schedule, const std::string& target)
      : machine_(machine_of(target)), program_(codegen::lower(schedule.plan(), machine_)) {
    EXPECT_EQ(finding(program_), "");
  }

  /// `weaken` returns a statement without its safeguard, or null if it has none.
  std::vector<std::string> findings(const std::function<ir::Stmt(const ir::Stmt&)>& weaken) const {
    std::vector<std::string> all;
    for (size_t victim = 0;; ++victim) {
      ir::Program broken = program_;
      size_t seen = 0;
      broken.launches[0].body = ir::rewrite_stmts(broken.launches[0].body, [&](const ir::Stmt& s) {
        const ir::Stmt weaker = weaken(s);
        return weaker && seen++ == victim ? weaker : s;
      });
      if (seen <= victim) return all;
      all.push_back(finding(broken));
    }
  }

 private:
  [[nodiscard]] std::string finding(const ir::Program& program) const {
    std::vector<std::vector<float>> arrays;
    ir::Invocation invocation = {.wave_size = machine_.wave_size};
    for (const ir::Argument& argument : program.signature.arguments) {
      invocation.arguments.push_back(
          {arrays.emplace_back(*ir::as_integer(ir::product(argument.shape)), 1).data()});
    }
    try {
      ir::interpret(program, invocation);
      return "";
    } catch (const SimulationError& error) {
      return error.what();
    }
  }

  Machine machine_;
  ir::Program program_;
};

template <class Kind>
ir::Stmt without(const ir::Stmt& s) {
  return ir::as<Kind>(s) != nullptr ? ir::block({}) : nullptr;
}

ir::Stmt without_guard(const ir::Stmt& s) {
  if (const auto* choice = ir::as<ir::If>(s); choice != nullptr && is_empty(choice->otherwise))
    return choice->then;
  const auto* store = ir::as<ir::Store>(s);
  if (store == nullptr) return nullptr;
  if (store->buffer->space == Space::global && !is_true(store->predicate)) {
    return ir::make(ir::Store{store->buffer, store->indices, store->value});
  }
  const ir::Stmt unguarded = ir::rewrite_accesses(s, [](ir::Access access, bool is_write) {
    if (!is_write && access.buffer->space == Space::global) access.predicate = ir::boolean(true);
    return access;
  });
  return ir::as<ir::Store>(unguarded)->value != store->value ? unguarded : nullptr;
}

auto each_one_is(const std::string& pattern) {
  return ::testing::AllOf(::testing::Not(::testing::IsEmpty()),
                          ::testing::Each(::testing::ContainsRegex(pattern)));
}

TEST(Simulate, CatchesEachBarrierThatIsRemoved) {
  for (const char* target : {"cuda:sm_90", "rocm:gfx942", "opencl:intel"}) {
    for (const Schedule& s : {tiled_transpose(64, 64), tiled_sgemm(128, 128, 40), row_sums(2, 512, 128)}) {
      EXPECT_THAT(Sabotage(s, target).findings(without<ir::Barrier>),
                  each_one_is("race|asynchronous|uninitialised"))
          << target << s;
    }
  }
}

TEST(Simulate, CatchesEachWaitThatIsRemoved) {
  EXPECT_THAT(Sabotage(tiled_sgemm(128, 128, 40), "cuda:sm_90").findings(without<ir::AsyncWait>),
              each_one_is("asynchronous copy"));
}

TEST(Simulate, CatchesEachGuardThatIsRemoved) {
  for (const Schedule& s : {tiled_transpose(5, 37), row_sums(2, 100, 64)}) {
    EXPECT_THAT(Sabotage(s, "rocm:gfx942").findings(without_guard), each_one_is("out-of-bounds|race")) << s;
  }
}

TEST(Simulate, NamesTheBufferIndexAndThreadOfAReadThatIsOffByOne) {
  const auto shifted = [](const ir::Stmt& s) -> ir::Stmt {
    const auto* store = ir::as<ir::Store>(s);
    if (store == nullptr || store->buffer->space != Space::global) return nullptr;
    return ir::rewrite_accesses(s, [](ir::Access access, bool) {
      if (access.buffer->space == shared) access.indices[0] = access.indices[0] + 1;
      return access;
    });
  };
  expect_mentions(Sabotage(tiled_transpose(32, 32, plain), "host").findings(shifted).back(),
                  {"out-of-bounds read of shared A", "[1024]", "thread (31, 7, 0)"});
}

}  // namespace
}  // namespace lanewise::testing
