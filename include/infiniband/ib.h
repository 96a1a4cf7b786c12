/* SPDX-License-Identifier: MIT */
/* Native InfiniBand socket addresses (AF_IB). */
#ifndef _RDMA_IB_H
#define _RDMA_IB_H

#include <endian.h>
#include <linux/types.h>
#include <string.h>

#ifndef AF_IB
#define AF_IB 27
#endif
#ifndef PF_IB
#define PF_IB AF_IB
#endif

/* A GID, in network order. */
struct ib_addr {
    union {
        __u8 uib_addr8[16];
        __be16 uib_addr16[8];
        __be32 uib_addr32[4];
        __be64 uib_addr64[2];
    } ib_u;
};

#define sib_addr8 ib_u.uib_addr8
#define sib_addr16 ib_u.uib_addr16
#define sib_addr32 ib_u.uib_addr32
#define sib_addr64 ib_u.uib_addr64
#define sib_raw ib_u.uib_addr8
#define sib_subnet_prefix ib_u.uib_addr64[0]
#define sib_interface_id ib_u.uib_addr64[1]

struct sockaddr_ib {
    unsigned short int sib_family; /* AF_IB */
    __be16 sib_pkey;
    __be32 sib_flowinfo;
    struct ib_addr sib_addr;
    __be64 sib_sid; /* service id: the port space, then 16 bits of port */
    __be64 sib_sid_mask;
    __u64 sib_scope_id;
};

static inline int ib_addr_any(const struct ib_addr* gid) {
    return gid->sib_subnet_prefix == 0 && gid->sib_interface_id == 0;
}

static inline int ib_addr_loopback(const struct ib_addr* gid) {
    static const __u8 loopback[16] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
    return memcmp(gid->sib_raw, loopback, sizeof loopback) == 0;
}

static inline void ib_addr_set(struct ib_addr* gid, __be32 first, __be32 second, __be32 third,
                               __be32 fourth) {
    const __be32 words[4] = {first, second, third, fourth};
    memcpy(gid->sib_raw, words, sizeof words);
}

static inline int ib_addr_cmp(const struct ib_addr* left, const struct ib_addr* right) {
    return memcmp(left->sib_raw, right->sib_raw, sizeof left->sib_raw);
}

#endif
