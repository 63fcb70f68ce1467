// As much of NCCL as Riata uses. nccl.cpp has the stand-in.
#pragma once

#include <c10/core/Stream.h>

#include <cstddef>

// NOLINTBEGIN(readability-identifier-naming): NCCL's names

enum ncclResult_t { ncclSuccess, ncclInvalidUsage, ncclRemoteError, ncclInProgress };
enum ncclDataType_t { ncclFloat16, ncclFloat32, ncclFloat64, ncclBfloat16 };
enum ncclRedOp_t { ncclSum };
using ncclComm_t = struct ncclComm*;

struct ncclUniqueId {
  int maker;
};
struct ncclConfig_t {
  int blocking;
};
#define NCCL_CONFIG_INITIALIZER {1}

ncclResult_t ncclGetVersion(int* version);
const char* ncclGetErrorString(ncclResult_t result);
const char* ncclGetLastError(ncclComm_t communicator);

ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config);
ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state);
ncclResult_t ncclCommFinalize(ncclComm_t communicator);
ncclResult_t ncclCommDestroy(ncclComm_t communicator);
ncclResult_t ncclCommAbort(ncclComm_t communicator);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t sum, ncclComm_t communicator, c10::Stream stream);
ncclResult_t ncclReduceScatter(const void* input, void* output, size_t shard, ncclDataType_t type,
                               ncclRedOp_t sum, ncclComm_t communicator, c10::Stream stream);
ncclResult_t ncclAllGather(const void* input, void* output, size_t shard, ncclDataType_t type,
                           ncclComm_t communicator, c10::Stream stream);
ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, c10::Stream stream);
ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, c10::Stream stream);

// NOLINTEND(readability-identifier-naming)
