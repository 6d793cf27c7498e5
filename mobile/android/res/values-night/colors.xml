<?xml version="1.0" encoding="utf-8"?>
<resources>
  <bool name="is_light">false</bool>
  <color name="page">@android:color/system_neutral1_900</color>
  <color name="card">@android:color/system_neutral1_800</color>
  <color name="text">@android:color/system_neutral1_50</color>
  <color name="quiet">@android:color/system_neutral2_200</color>
  <color name="outline">@android:color/system_neutral2_400</color>
  <color name="track">@android:color/system_neutral2_700</color>
  <color name="accent">@android:color/system_accent1_200</color>
  <color name="on_accent">@android:color/system_accent1_800</color>
  <color name="good">@android:color/system_accent1_700</color>
  <color name="on_good">@android:color/system_accent1_50</color>
  <color name="bad">#601410</color>
  <color name="on_bad">#ffdad6</color>
</resources>
