# Installs Open MPI and what the `mpi` crate builds with, and keeps jobs on this machine. Source it after tools.sh.

mpi_packages=(openmpi=4.1.6 libclang=19)
mpi=$(folder_for mpi <(echo "${mpi_packages[@]}"))

prepare_mpi() {
    once "$mpi" micromamba create -y -q -p "$mpi" -c conda-forge "${mpi_packages[@]}"
    export PATH=$PATH:$mpi/bin MPICC=$mpi/bin/mpicc OMPI_CC=gcc LIBCLANG_PATH=$mpi/lib
    BINDGEN_EXTRA_CLANG_ARGS="-isystem $(gcc -print-file-name=include)"
    export BINDGEN_EXTRA_CLANG_ARGS LD_LIBRARY_PATH=$mpi/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_plm=isolated
    export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
}
