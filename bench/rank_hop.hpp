// Declares the rows of perch-bench-mpi that have a GPU in the path.
#pragma once

namespace bench {

// Both ranks call this, and rank 0 prints the rows. It throws if a message is wrong or lost.
void run_rank_hop();

}  // namespace bench
