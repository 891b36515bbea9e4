# shellcheck shell=bash
# A bundle's env.sh. Source it from bash, to use the shale and the mpirun beside it.

SHALE_HOME=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export SHALE_HOME
[[ $PATH == "$SHALE_HOME/bin:"* ]] || export PATH=$SHALE_HOME/bin:$PATH

# Open MPI, PMIx and hwloc would otherwise take plug-ins and settings from the node's own, of other versions.
export OPAL_PREFIX=$SHALE_HOME OPAL_SYSCONFDIR=$SHALE_HOME/etc OMPI_MCA_mca_base_component_path=$SHALE_HOME/lib/openmpi
export PMIX_PREFIX=$SHALE_HOME PMIX_MCA_mca_base_component_path=$SHALE_HOME/lib/pmix
export HWLOC_PLUGINS_PATH=$SHALE_HOME/lib/hwloc
# mpirun would outlive a job that has lost a host by a quarter of an hour.
export OMPI_MCA_oob_tcp_keepalive_time=${OMPI_MCA_oob_tcp_keepalive_time:-30}
export OMPI_MCA_oob_tcp_keepalive_intvl=${OMPI_MCA_oob_tcp_keepalive_intvl:-10}
export OMPI_MCA_oob_tcp_keepalive_probes=${OMPI_MCA_oob_tcp_keepalive_probes:-3}
# Without a way to reach other hosts, mpirun refuses to start even on this one.
command -v ssh >/dev/null || [[ -n ${SLURM_JOB_ID:-} ]] || export OMPI_MCA_plm=isolated

# Python's come first, so that a PyTorch started from this shell keeps the versions that it came with.
shale_nvidia_folders() {
  "${PYTHON:-python3}" -c 'import glob, nvidia
for root in nvidia.__path__: print(*sorted(glob.glob(glob.escape(root) + "/*/lib")), sep="\n")' 2>/dev/null || true
  printf '%s\n' "${CUDA_HOME:-/usr/local/cuda}"/{lib64,lib}
}

# Appends, so that folders which the user has chosen win.
shale_find_nvidia_libraries() {
  local folders folder library
  mapfile -t folders < <(shale_nvidia_folders)
  while read -r library; do
    for folder in "${folders[@]}"; do
      [[ -e $folder/$library ]] || continue
      [[ :${LD_LIBRARY_PATH:-}: == *":$folder:"* ]] || export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
      break
    done
  done <"$SHALE_HOME/lib/nvidia-libraries"
}

shale_find_nvidia_libraries
unset -f shale_nvidia_folders shale_find_nvidia_libraries
