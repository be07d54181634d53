#include "ir/node_table.h"

#include <gtest/gtest.h>

#include <random>

namespace lanewise::ir {
namespace {

TEST(NodeTable, FindsExactlyWhatIsInItAmongCollisions) {
  std::mt19937_64 random(1);
  // Few hashes, some at the table's end, so that runs of slots merge and wrap around.
  std::vector<std::shared_ptr<const ExprNode>> nodes;
  for (int n = 0; n < 1500; ++n)
    nodes.push_back(std::make_shared<const ExprNode>(ExprNode{.hash = ~((random() % 40) << 58)}));
  NodeTable table;
  std::vector<bool> is_in(nodes.size());
  for (int step = 0; step < 20'000; ++step) {
    const size_t n = random() % nodes.size();
    const auto found =
        table.find(nodes[n]->hash, [&](const ExprNode& node) { return &node == nodes[n].get(); });
    ASSERT_EQ(found, is_in[n] ? nodes[n] : nullptr);
    is_in[n] ? table.erase(nodes[n].get()) : table.insert(nodes[n]);
    is_in[n] = !is_in[n];
  }
}

}  // namespace
}  // namespace lanewise::ir
