# SGWSOD (Eq. 8): WSDDN, with seeds from class saliency maps and the saliency sub-network.
_BASE_: wsddn_vgg16.yaml
MODEL:
  ROI_HEADS:
    NAME: SaliencyROIHeads
