# The paper's baseline on VOC07: random RoIs, at most 25% foreground, background at IoU [0.1, 0.5).
_base_ = ['../_base_/fast_rcnn_vgg16.py', '../_base_/voc07.py', '../_base_/runtime.py']
