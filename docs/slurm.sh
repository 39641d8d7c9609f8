#!/bin/bash
# One sweep in 16 shards. A task that is pre-empted or runs out of time resumes when it runs again.
#SBATCH --job-name=jaxlinrl
#SBATCH --array=1-16
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --time=04:00:00
#SBATCH --requeue

# Written out, so that `sbatch --array=5 slurm.sh` reruns one shard of the same split.
shards=16

exec jaxlinrl sweep experiment.toml --out study --shard "$SLURM_ARRAY_TASK_ID/$shards"
