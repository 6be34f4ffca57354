// The few bytes of HDF5's file format that are changed from outside the library: the superblock's end-of-file
// address and status flags. See "Disk Format: Level 0A" in the HDF5 File Format Specification.
#pragma once

#include "store/writer.hpp"

namespace volstream::driver {

// Marks a file with a stored end of file far beyond its real one, which HDF5 refuses as truncated.
const store::Mark& superblock_mark();

// The store's options for an HDF5 file.
store::Options store_options();

// For reading a file as it is. Null if there is none. Throws, with the way out, if it has a mark.
std::unique_ptr<store::File> open_unmarked(const std::string& path);

// The superblock with its flags as a clean close leaves them. Nothing if the file has none.
std::optional<store::Header> closed_superblock(const store::ReadFunction& read, std::uint64_t size);

// Every commit but a closing one has a superblock that says that a writer has the file open.
void clear_write_flags(store::Writer& writer);

// Replaces the mark with a true end of file.
void set_end_of_file(MutableSpan superblock, std::uint64_t size);

}  // namespace volstream::driver
