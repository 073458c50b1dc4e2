# The policy for on_ray.py, which sets the two variables below on each node.
allow:
  - api.example.com
files:
  write: [.]                 # the task's own folder; it also gets its own /tmp and /dev/shm
  hide:
    - $CLUSTER_FOLDER        # Ray's sockets, logs, uploaded code and spilled objects
    - $CLUSTER_TOKEN_FILE    # whoever has the token and a way in can run code on every node
    - ~/.ray
    - /var/run/secrets       # a Kubernetes pod's tokens
