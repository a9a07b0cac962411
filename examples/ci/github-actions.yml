# Copy this to .github/workflows/, and set the repository variables HVDRUN_REPOSITORY (owner/name) and HVDRUN_COMMIT.
# The package is built once for each commit, and then comes from the cache.
name: collectives
on: [push, pull_request]

jobs:
  smoke-test:
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.HVDRUN_REPOSITORY }}
          ref: ${{ vars.HVDRUN_COMMIT }}
          path: hvdrun
      - id: cache
        uses: actions/cache@v4
        with:
          path: hvdrun/build/*.deb
          key: hvdrun-debian-12-${{ vars.HVDRUN_COMMIT }}
      - if: steps.cache.outputs.cache-hit != 'true'
        run: hvdrun/scripts/package
      - run: apt-get update && apt-get install --yes ./hvdrun/build/*.deb
      - run: hvdrun/examples/ci/smoke-test
      # Your own program goes here, such as: hvdrun -np 2 --job-timeout 600 python3 train.py
