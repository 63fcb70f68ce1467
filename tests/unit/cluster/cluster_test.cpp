#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "base/error.h"
#include "cluster/folder_lock.h"
#include "cluster/hang_report.h"
#include "cluster/host_memory.h"
#include "temporary_folder.h"

namespace riata {
namespace {

using testing::HasSubstr;
using Threads = std::vector<ThreadStatus>;

const ThreadStatus kWaiting{"step 7", "an all-reduce", 61};

TEST(Progress, AThreadAgesUntilItMoves) {
  EXPECT_TRUE(thread_statuses().empty());
  const Activity outer("outer");
  {
    const Activity inner("inner");
    const Waiting waiting("a peer");
    for (int tick = 0; tick < 3; ++tick) age_threads(1);
    ASSERT_EQ(thread_statuses().size(), 1U);
    EXPECT_THAT(thread_statuses()[0], testing::FieldsAre("inner", "a peer", 2));
  }
  age_threads(1);
  EXPECT_THAT(thread_statuses()[0], testing::FieldsAre("outer", "", 0));
}

TEST(HangReport, NamesTheCulpritsAndWhatTheOthersWaitFor) {
  std::vector<RankStatus> ranks(12, {"a", Threads{kWaiting}});
  ranks[3] = {"b"};
  ranks[5] = {"c", Threads{{"step 7", "", 60}}};
  const std::string report = describe_hang(ranks, 60).value();
  EXPECT_THAT(report, HasSubstr("\n  rank 3 on b: doesn't answer"));
  EXPECT_THAT(report, HasSubstr("\n  rank 5 on c: stuck in step 7\n"));
  EXPECT_THAT(report, HasSubstr("rank 9 on a and 2 more: waiting for an all-reduce, in step 7"));
}

TEST(HangReport, ASlowWriterIsNoHangButAStuckOneIs) {
  std::vector<RankStatus> ranks(2, {"a", Threads{kWaiting}});
  ranks[1].threads->push_back({"the save of step 6", "", 59});
  EXPECT_EQ(describe_hang(ranks, 60), std::nullopt);
  ranks[1].threads->back().idle_seconds = 60;
  EXPECT_THAT(describe_hang(ranks, 60).value(), HasSubstr("rank 1 on a: stuck in the save"));
}

TEST(HangReport, RanksThatAllWaitAreDeadlocked) {
  const std::vector<RankStatus> ranks(2, {"a", Threads{kWaiting}});
  EXPECT_THAT(describe_hang(ranks, 60).value(), HasSubstr("rank 0 on a, rank 1 on a: waiting"));
}

TEST(HostMemory, IsTheLeastThatTheKernelAndEachControlGroupLeave) {
  TemporaryFolder root;
  root.write("proc/meminfo", "MemTotal:  900 kB\nMemAvailable:   100 kB\n");
  EXPECT_EQ(spare_host_memory(root.path()), 102400);

  const fs::path groups = "sys/fs/cgroup";
  root.write("proc/self/cgroup", "0::/job/task\n");
  root.write(groups / "job/task/memory.max", "max\n");
  root.write(groups / "job/memory.max", "9000\n");
  root.write(groups / "job/memory.stat", "anon 2000\nfile 6000\nanon_thp 1\n");
  EXPECT_EQ(spare_host_memory(root.path()), 7000);

  root.write("proc/self/cgroup", "5:cpuset:/\n4:memory:/slurm/job\n");
  root.write(groups / "memory/slurm/job/memory.limit_in_bytes", "5000\n");
  root.write(groups / "memory/slurm/job/memory.stat", "rss 1\ntotal_rss 1000\n");
  EXPECT_EQ(spare_host_memory(root.path()), 4000);
}

TEST(HostMemory, LeavesOutAGpuThatIsANumaNode) {
  TemporaryFolder root;
  root.write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 200 kB\n");
  const fs::path nodes = "sys/devices/system/node";
  root.write(nodes / "node0/cpulist", "0-71\n");
  root.write(nodes / "node0/meminfo", "Node 0 MemFree:  100 kB\nNode 0 FilePages:  10 kB\n");
  root.write(nodes / "node1/cpulist", "\n");
  root.write(nodes / "node1/meminfo", "Node 1 MemFree:  85 kB\nNode 1 FilePages:  5 kB\n");
  root.write(nodes / "online", "0-1\n");
  // Without the driver it is a processor's own fast memory, as on a Xeon Max.
  EXPECT_EQ(spare_host_memory(root.path()), 200 * 1024);
  root.write("sys/module/nvidia/version", "580.65\n");
  EXPECT_EQ(spare_host_memory(root.path()), 110 * 1024);
}

TEST(FolderLock, IsTakenOverFromADeadOwnerOnThisHost) {
  TemporaryFolder folder;
  folder.write("lock", "here\nprocess 1 on here\n7\n");
  const FolderLock lock(folder.path(), "here");
  EXPECT_THROW(FolderLock(folder.path(), "here"), InputError);
}

TEST(FolderLock, IsTakenOverFromASilentOwnerOnAnotherHost) {
  TemporaryFolder folder;
  folder.write("lock", "lost\nprocess 1 on lost\n7\n");
  const FolderLock lock(folder.path(), "here");
  EXPECT_THAT(read_file(folder.path() / "lock"), testing::StartsWith("here\n"));
}

TEST(FolderLockDeathTest, AnOwnerThatWasTakenForDeadEnds) {
  TemporaryFolder folder;
  const auto lose_lock = [&] {
    const FolderLock lock(folder.path(), "here");
    folder.write("lock", "there\njob 9\n0\n");
    std::this_thread::sleep_for(std::chrono::minutes(1));
  };
  EXPECT_EXIT(lose_lock(), testing::ExitedWithCode(kExitFailure), "job 9 has taken over");
}

}  // namespace
}  // namespace riata
