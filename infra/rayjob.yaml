# A sweep on KubeRay. Edit the bucket and the marked lines, then: kubectl apply -f infra/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: i2i
spec:
  # The driver cannot see the groups' limits, so it is told to ask for GPUs.
  entrypoint: >-
    python pipelines/sweep.py --compute.device cuda
    --data s3://YOUR-BUCKET/i2i/photos --storage s3://YOUR-BUCKET/i2i
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # After a lost head, a new cluster continues the sweep from S3.
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 180}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: i2i  # Edit: an account with infra/storage-policy.json.
          containers:
            - name: head
              image: YOUR-REGISTRY/i2i  # Edit: built from infra/Dockerfile.
              resources:
                limits: {cpu: "2", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: i2i
            restartPolicy: Never
            terminationGracePeriodSeconds: 60  # Ray drains for 30 s, and trials store meanwhile.
            containers:
              - name: worker
                image: YOUR-REGISTRY/i2i  # Edit.
                resources:
                  limits: {cpu: "6", memory: 32Gi, nvidia.com/gpu: "1"}
