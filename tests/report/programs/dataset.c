/* Writes a chunked HDF5 dataset of 8 MB, and reads it back. */
#include <hdf5.h>

static double field[1000][1000];

int main(void)
{
	hsize_t extent[] = { 1000, 1000 }, chunk[] = { 100, 1000 };
	hid_t file = H5Fcreate("data/field.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
	hid_t layout = H5Pcreate(H5P_DATASET_CREATE);

	H5Pset_chunk(layout, 2, chunk);
	hid_t space = H5Screate_simple(2, extent, NULL);
	hid_t set = H5Dcreate2(file, "field", H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, layout, H5P_DEFAULT);
	H5Dwrite(set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, field);
	H5Dread(set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, field);
	H5Dclose(set);
	return H5Fclose(file) < 0;
}
