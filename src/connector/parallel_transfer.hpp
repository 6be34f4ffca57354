// Reads and writes on a file that was opened with the MPI-IO driver.
//
// HDF5 tells that driver, and no other, where a collective transfer's bytes go. So every transfer is made
// independent, after the ranks have met. The exception is a write to a filtered dataset, which HDF5 shares
// out by chunks and hands to any driver.
#pragma once

#include "connector/changes.hpp"
#include "connector/transfer.hpp"

namespace volstream::connector {

// A rank's chunk cache would not see the other ranks' writes, so a job's datasets get none. Not open for
// any other file, which uses `access` as it is.
h5::Id without_chunk_cache(const OpenFile& file, hid_t access);

// Every rank reads and rewrites the chunks that a shrink cuts through. Here all read them before one writes.
herr_t shrink_in_parallel(driver::Medium& medium, const std::function<herr_t()>& shrink);

herr_t read_in_parallel(Object& dataset, const Transfer& transfer);
herr_t write_in_parallel(Object& dataset, const Transfer& transfer);

}  // namespace volstream::connector
