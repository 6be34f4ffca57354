// Who may use a file. What is kept beside a file takes these from it.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

namespace volstream {

struct Permissions {
  unsigned mode = 0;
  unsigned owner = 0;
  unsigned group = 0;
};

// Gives an open file or folder the permissions `like`, and never wider ones.
inline void give_permissions(int fd, const Permissions& like) {
  // Only root can give a file away, and only a member can give it to a group. If the group stays ours, its
  // members get no more than strangers do.
  const bool same_group =
      ::fchown(fd, like.owner, like.group) == 0 || ::fchown(fd, uid_t(-1), like.group) == 0;
  const unsigned group_bits = same_group ? like.mode & 0070U : like.mode & (like.mode & 0007U) << 3U;
  ::fchmod(fd, (like.mode & 0707U) | 0600U | group_bits);  // on failure it stays private
}

}  // namespace volstream
