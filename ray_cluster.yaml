# A sweep's cluster on AWS. Edit the three marked lines; docs/cluster.md has the rest.
cluster_name: i2i
auth_mode: token
max_workers: 4
idle_timeout_minutes: 3

provider:
  region: us-east-1                       # Edit: the bucket's region.
  storage: s3://YOUR-BUCKET/i2i           # Edit: the nodes can reach this prefix and no other.
  ssh_range: YOUR-ADDRESS/32              # Edit: the addresses that may connect by SSH.
  on_demand_workers: 2                    # So many at most stand in when EC2 refuses spot ones.
  # Ray's AWS provider, with a security group and roles that are not open to all.
  type: external
  module: infra.aws.Provider
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It holds the drivers, and is given no training.
    node_config:
      InstanceType: m6i.xlarge
      <<: &machine
        ImageId: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  spot:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *machine
      InstanceType: g6e.2xlarge
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/project/pyproject.toml: pyproject.toml
  ~/project/uv.lock: uv.lock
  ~/project/README.md: README.md
  ~/project/LICENSE: LICENSE
  ~/project/i2i: i2i
  ~/project/infra: infra
  ~/project/pipelines: pipelines
rsync_exclude: ["**/__pycache__"]

# Ray has no defaults for an external provider.
cluster_synced_files: []
file_mounts_sync_continuously: false
initialization_commands: []
head_setup_commands: []
worker_setup_commands: []
setup_commands:
  - curl -LsSf https://astral.sh/uv/0.14.1/install.sh | sh
  - cd ~/project && ~/.local/bin/uv sync --locked --no-dev --extra aws --python 3.14.8
  - grep -q project/.venv ~/.bashrc || echo 'export PATH=~/project/.venv/bin:$PATH' >> ~/.bashrc

# A job starts where Ray did. A head that is running is left alone, with its sweep.
head_start_ray_commands:
  - >-
    cd ~/project; ulimit -n 65536; export RAY_worker_maximum_startup_concurrency=16;
    ray status >/dev/null 2>&1 ||
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - cd ~/project; ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
  - >-
    cd ~/project; setsid -f python -m infra.spot http://169.254.169.254 $RAY_HEAD_IP:6379
    >~/spot.log 2>&1 </dev/null; sleep 1
