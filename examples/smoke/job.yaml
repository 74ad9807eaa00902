# The cheapest GPU for a few minutes. smoke.py runs it.
name: smoke
gpu: 16GB+
limits:
  price: 2.00
  budget: 0.60
  duration: 30m
secrets: [SMOKE_SECRET]
run: |
  echo "the secret is $SMOKE_SECRET"
  python probe.py
