"""What the Caffe and Darknet writers share: editing a text definition in place, and checking the result."""
