apiVersion: batch/v1
kind: Job
metadata:
  name: mlp
spec:
  backoffLimit: 3
  podFailurePolicy:
    rules:
      - action: Ignore  # saved and stopped, with more to do
        onExitCodes: {containerName: train, operator: In, values: [75]}
      - action: Ignore  # evicted or preempted
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120  # for a step, a save and its upload
      containers:
        - name: train
          image: my-trainer  # with trainhooks and rclone
          command: [trainhooks, run, --dir, "s3://my-bucket/runs/mlp", --local-dir, /scratch,
                    --, python, train.py]
          envFrom: [{secretRef: {name: bucket-keys}}]
          volumeMounts: [{name: scratch, mountPath: /scratch}]
      volumes: [{name: scratch, emptyDir: {}}]
